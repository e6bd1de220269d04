//! CPU a record as an SVG chart: a panel for each shape, each on its own scale.

use crate::client::Client;
use crate::results::{Metric, Results, figure};
use crate::shape::SHAPES;

const COLUMNS: usize = 3;
const PANEL_WIDTH: usize = 290;
const LONGEST_BAR: f64 = 165.0;
const LINE: usize = 18;
const MARGIN: usize = 16;
const TOP: usize = 60;

pub(crate) fn svg(clients: &[Client], results: &Results) -> String {
    let panel_height = (clients.len() + 2) * LINE;
    let mut panels = Vec::new();
    for shape in SHAPES {
        let cost =
            |&client| Some((client, results.median((shape.name, client, "plain"), Metric::Cpu)?));
        let mut bars: Vec<_> = clients.iter().filter_map(cost).collect();
        bars.sort_by(|a, b| a.1.total_cmp(&b.1));
        let Some(&(_, most)) = bars.last() else { continue };

        let (x, y) = (
            MARGIN + panels.len() % COLUMNS * PANEL_WIDTH,
            TOP + panels.len() / COLUMNS * panel_height,
        );
        let mut panel = format!(
            "<g transform='translate({x} {y})'>\n<text font-weight='600'>{}</text>\n",
            shape.title
        );
        for (line, (client, cost)) in (1..).zip(bars) {
            let (fill, weight) = match client {
                Client::Ottla => ("#0969da", 600),
                Client::Floor => ("#d0d7de", 400),
                _ => ("#8c959f", 400),
            };
            let width = cost / most * LONGEST_BAR;
            panel += &format!(
                "<g transform='translate(62 {})' font-weight='{weight}'><text x='-6' text-anchor='end'>{client}</text>\
                 <rect y='-11' width='{width:.1}' height='13' rx='2' fill='{fill}'/><text x='{:.1}'>{}</text></g>\n",
                line * LINE,
                width + 5.0,
                figure(cost),
            );
        }
        panels.push(panel + "</g>\n");
    }
    let (width, height) = (
        MARGIN + COLUMNS * PANEL_WIDTH,
        TOP + panels.len().div_ceil(COLUMNS) * panel_height - LINE,
    );
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}' height='{height}' \
         font-family='sans-serif' font-size='12' fill='#1f2328'>\n<rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='{MARGIN}' y='28' font-size='16' font-weight='600'>CPU in nanoseconds a record (less is better)</text>\n\
         {}</svg>\n",
        panels.concat()
    )
}
