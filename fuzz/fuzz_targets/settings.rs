//! Properties files, login lines and other values: no panic, and no login line in an error.

#![no_main]

use libfuzzer_sys::fuzz_target;
use ottla_consumer::ConsumerConfig;

/// The settings whose values have a grammar, and can be read back.
const SHOWN: [&str; 5] = [
    "auto.offset.reset",
    "bootstrap.servers",
    "partition.assignment.strategy",
    "ssl.ca.location",
    "ssl.enabled.protocols",
];

fuzz_target!(|data: &[u8]| {
    if let Ok(config) = ConsumerConfig::from_properties(data) {
        std::hint::black_box(format!("{config:?}"));
    }

    let text = String::from_utf8_lossy(data);
    let mut config = ConsumerConfig::default();
    for line in [format!("{text} hunter2"), format!("Module required password=\"hunter2{text}")] {
        let shown = format!("{:?}", config.set("sasl.jaas.config", line));
        assert!(!shown.contains("hunter2"), "{shown}");
    }

    let mut config = ConsumerConfig::default();
    for key in SHOWN {
        if let Some(shown) = config.set(key, &text).ok().and_then(|config| config.get(key)) {
            config.set(key, &shown).expect("a value reads back");
        }
    }
});
