//! The results as Markdown.

use crate::Options;
use crate::client::{Client, Setup};
use crate::flow::{BANDWIDTH, LINGER, ROUND_TRIPS, SLOW_RECORDS};
use crate::job::SLOW_RATE;
use crate::measure::{IDLE, LIVE};
use crate::results::{Metric, Results, figure};
use crate::shape::{
    BACKLOG, CALLS, DECODERS, DISTANT, HANDLERS, HUGE, NARROW, PAUSED, PLAIN, REPLAYED, SHAPES,
    WIDE,
};

/// A title, and the cells that follow it.
type Row = (String, Vec<Option<String>>);

fn ratio(above: Option<f64>, below: Option<f64>) -> Option<String> {
    Some(format!("{:.2}", above? / below?))
}

/// Leaves out the rows and columns that have no figure, and the whole table if none has.
fn table(title: &str, columns: &[String], rows: impl IntoIterator<Item = Row>) -> String {
    let rows: Vec<_> =
        rows.into_iter().filter(|(_, cells)| cells.iter().any(Option::is_some)).collect();
    let used: Vec<_> =
        (0..columns.len()).filter(|&i| rows.iter().any(|(_, cells)| cells[i].is_some())).collect();
    if used.is_empty() {
        return String::new();
    }
    let line = |first: &str, cell: &dyn Fn(usize) -> String| {
        format!(
            "| {first} |{}\n",
            used.iter().map(|&i| format!(" {} |", cell(i))).collect::<String>()
        )
    };
    let mut text = format!(
        "## {title}\n\n{}{}",
        line("", &|i| columns[i].clone()),
        line("---", &|_| "--:".into())
    );
    for (title, cells) in &rows {
        text += &line(title, &|i| cells[i].clone().unwrap_or_else(|| "-".into()));
    }
    text + "\n"
}

pub(crate) fn markdown(options: &Options, results: &Results) -> String {
    let clients = &options.clients;
    let columns = |more: &[&str]| -> Vec<String> {
        clients.iter().map(Client::to_string).chain(more.iter().map(ToString::to_string)).collect()
    };
    let plain = |name, client, metric| results.median((name, client, "plain"), metric);
    let ottla = |name, variant, metric| results.median((name, Client::Ottla, variant), metric);
    let row = |title: &str, name, metric, more: Vec<Option<String>>| -> Row {
        let figures = clients.iter().map(|&client| plain(name, client, metric).map(figure));
        (title.to_owned(), figures.chain(more).collect())
    };
    let lead = |name, variant, metric| {
        ratio(results.best_peer(name, metric), ottla(name, variant, metric))
    };

    let mut text = table(
        "CPU, in nanoseconds a record",
        &columns(&[
            "ottla, multi-thread",
            "Its spread",
            "ottla ÷ floor",
            "best peer ÷ ottla",
            "best peer ÷ multi-thread",
        ]),
        SHAPES.map(|shape| {
            let (name, metric) = (shape.name, Metric::Cpu);
            let threads = ottla(name, "multi-thread", metric).map(figure);
            let above_floor =
                ratio(ottla(name, "plain", metric), plain(name, Client::Floor, metric));
            let spread = results.spread((name, Client::Ottla, "multi-thread"), metric);
            let leads = ["plain", "multi-thread"].map(|variant| lead(name, variant, metric));
            row(shape.title, name, metric, [&[threads, spread, above_floor][..], &leads].concat())
        }),
    );
    text += &table(
        "Million records a second",
        &columns(&[
            "ottla, multi-thread",
            "kacrab, multi-thread",
            "ottla ÷ best peer",
            "multi-thread ÷ best peer",
        ]),
        SHAPES.map(|shape| {
            let (name, metric) = (shape.name, Metric::Rate);
            let threads =
                |client| results.median((name, client, "multi-thread"), metric).map(figure);
            let lead =
                |variant| ratio(ottla(name, variant, metric), results.best_peer(name, metric));
            let more = vec![
                threads(Client::Ottla),
                threads(Client::Kacrab),
                lead("plain"),
                lead("multi-thread"),
            ];
            row(shape.title, name, metric, more)
        }),
    );
    text += &table(
        "ottla's calls, on 100 B and a multi-thread runtime",
        &["CPU ns", "Spread", "it ÷ `poll`", "rdkafka ÷ it", "Million a second"].map(String::from),
        CALLS.map(|(name, variant, title)| {
            let [cpu, rate] =
                [Metric::Cpu, Metric::Rate].map(|metric| ottla(name, variant, metric));
            let cells = vec![
                cpu.map(figure),
                results.spread((name, Client::Ottla, variant), Metric::Cpu),
                ratio(cpu, ottla(name, "multi-thread", Metric::Cpu)),
                ratio(plain(name, Client::Rdkafka, Metric::Cpu), cpu),
                rate.map(figure),
            ];
            (title.to_owned(), cells)
        }),
    );
    let [(alone, _), (ahead, tasks)] = DECODERS;
    text += &table(
        "Decoding ahead, on recorded responses",
        &[
            "Million a second".into(),
            format!("with `decode.tasks={tasks}`"),
            "Gain".into(),
            "CPU ns".into(),
            format!("with `decode.tasks={tasks}`"),
        ],
        REPLAYED.map(|shape| {
            let [rates, cpus] = [Metric::Rate, Metric::Cpu]
                .map(|metric| [alone, ahead].map(|variant| ottla(shape.name, variant, metric)));
            let figures = |pair: [Option<f64>; 2]| pair.map(|value| value.map(figure));
            let cells = [&figures(rates)[..], &[ratio(rates[1], rates[0])], &figures(cpus)];
            (shape.title.to_owned(), cells.concat())
        }),
    );
    let efficiency = ottla(HANDLERS.name, "handlers", Metric::Efficiency).map(figure);
    text += &table(
        "ottla's processor, with handlers that take time",
        &["Percent of the ideal, from the handlers' measured time".into()],
        [(HANDLERS.title.to_owned(), vec![efficiency])],
    );
    let stalled = [PLAIN, WIDE].map(|shape| {
        (format!("{}, reader stalled", shape.title), shape.name, Metric::StalledMemory)
    });
    let memory = SHAPES
        .map(|shape| (shape.title.to_owned(), shape.name, Metric::Memory))
        .into_iter()
        .chain(stalled);
    text += &table(
        "Peak resident memory, in MiB",
        &columns(&["ottla, multi-thread", "best peer ÷ ottla"]),
        memory.map(|(title, name, metric)| {
            let threads = ottla(name, "multi-thread", metric).map(figure);
            row(&title, name, metric, vec![threads, lead(name, "plain", metric)])
        }),
    );
    text += &table(
        "Waiting, in milliseconds",
        &columns(&["ottla's spread", "best peer ÷ ottla"]),
        [
            ("To the first record", PLAIN.name, Metric::FirstRecord),
            ("Produce to poll at 1,000 records a second, p50", LIVE, Metric::LatencyP50),
            ("Produce to poll, p99", LIVE, Metric::LatencyP99),
            (
                "Cooperative handover: longest wait on a partition that moves",
                LIVE,
                Metric::MovedPause,
            ),
            ("Cooperative handover: longest wait on one that stays", LIVE, Metric::StayingPause),
            ("CPU for each idle second", IDLE, Metric::IdleCpu),
        ]
        .map(|(title, name, metric)| {
            let spread = results.spread((name, Client::Ottla, "plain"), metric);
            row(title, name, metric, vec![spread, lead(name, "plain", metric)])
        }),
    );
    text + &flow(options, results) + &method(options, results)
}

fn flow(options: &Options, results: &Results) -> String {
    let clients = &options.clients;
    let columns = |more: &[&str]| -> Vec<String> {
        clients.iter().map(Client::to_string).chain(more.iter().map(ToString::to_string)).collect()
    };
    let ottla = |name, variant, metric| results.median((name, Client::Ottla, variant), metric);

    let links = ROUND_TRIPS.iter().flat_map(|&(delay, _)| DISTANT.map(|shape| (delay, shape)));
    let mut text = table(
        "Across a delayed link, in MB a second",
        &columns(&["ottla ÷ best peer", "ottla's peak MiB"]),
        links.map(|(delay, shape)| {
            let rate = |&client| results.median((shape.name, client, delay), Metric::Throughput);
            let peers = clients.iter().filter(|client| client.is_peer());
            let lead = ratio(rate(&Client::Ottla), peers.filter_map(rate).reduce(f64::max));
            let memory = ottla(shape.name, delay, Metric::Memory).map(figure);
            let rates = clients.iter().map(|client| rate(client).map(figure));
            (format!("{delay}, {}", shape.title), rates.chain([lead, memory]).collect())
        }),
    );
    let handled = figure(BACKLOG.megabytes(options.scaled(SLOW_RECORDS)));
    text += &table(
        &format!("A backlog on 64 partitions, read at {SLOW_RATE} records a second"),
        &columns(&["ottla's `Processor`"]),
        [
            (format!("MB downloaded to handle {handled}"), Metric::Downloaded),
            ("Peak resident MiB".to_owned(), Metric::Memory),
        ]
        .map(|(title, metric)| {
            let plain = |&client| results.median((BACKLOG.name, client, "plain"), metric);
            let figures =
                clients.iter().map(plain).chain([ottla(BACKLOG.name, "processor", metric)]);
            (title, figures.map(|value| value.map(figure)).collect())
        }),
    );
    let link = format!("A link of {} kB a second", BANDWIDTH.get() / 1000);
    let later = format!("resident MiB {} s later", LINGER.as_secs());
    text + &table(
        "ottla at the extremes",
        &["Figure".into()],
        [
            (&*link, "percent of it that is keys and values", NARROW.name, Metric::LinkShare),
            (PAUSED.title, "peak resident MiB", PAUSED.name, Metric::Memory),
            (HUGE.title, "resident MiB before", HUGE.name, Metric::MemoryBefore),
            (HUGE.title, "peak resident MiB", HUGE.name, Metric::Memory),
            (HUGE.title, &later, HUGE.name, Metric::MemoryAfter),
        ]
        .map(|(title, what, name, metric)| {
            (format!("{title}: {what}"), vec![ottla(name, "plain", metric).map(figure)])
        }),
    )
}

fn method(options: &Options, results: &Results) -> String {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let counts: Vec<_> =
        options.shapes().map(|s| format!("{}: {}", s.title, options.scaled(s.records))).collect();
    let mut text = format!(
        "## Method\n\n\
         Kafka {} and one client at a time share {cores} cores of {}. Unless a row says otherwise, a topic has 16 \
         partitions of JSON-like values with 12-byte keys, in 64 KiB batches from the Java producer.\n\n\
         Each client is a new process in a new group. It checks CRCs and reads one byte of each value, and all \
         gave the same checksum. CPU is the whole process's. It and the rate count from the creation of the \
         client to its last record, so they include joining the group. Figures are medians of {} interleaved \
         rounds, except those for a stalled or slow reader and the extremes, which are from one run. Each \
         client has its default heartbeat interval.\n\n\
         Across a delayed link and on a backlog, every client has its default settings. The link is a proxy on \
         the same cores, values have 10 kB, and the rate counts from the first record. The proxy ends each TCP \
         connection, so it delays requests and responses, but plays no congestion or socket window.\n\n\
         Records read: {}.\n\n| Client | Measured as | Settings other than its defaults |\n| --- | --- | --- |\n",
        ottla_interop::Version::default(),
        model.map_or(std::env::consts::ARCH, |(_, model)| model),
        options.rounds,
        counts.join("; "),
    );
    for &client in &options.clients {
        let settings: Vec<_> =
            Setup::tuned(client, &options.overrides).pairs().map(|s| format!("`{s}`")).collect();
        text += &format!("| {client} | {} | {} |\n", client.description(), settings.join(", "));
    }
    for ((name, client, variant), failure) in &results.failures {
        text += &format!("\n{client} has no figure for `{name}` ({variant}): {failure}.\n");
    }
    text
}
