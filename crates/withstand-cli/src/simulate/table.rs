//! Outcomes for a terminal.

use textwrap::core::display_width;
use withstand_sim::Outcome;

const TEXT_WIDTH: usize = 100;

pub fn table(outcomes: &[Outcome]) -> String {
    let headings = Outcome::HEADINGS.map(String::from);
    let mut widths = [0; Outcome::HEADINGS.len()];
    for row in outcomes.iter().map(Outcome::cells).chain([headings.clone()]) {
        widths
            .iter_mut()
            .zip(row)
            .for_each(|(width, cell)| *width = display_width(&cell).max(*width));
    }
    let mut text = String::new();
    for group in outcomes.chunk_by(|a, b| a.scenario == b.scenario) {
        text += &paragraph(&format!("{}: {}", group[0].scenario, group[0].assumptions));
        for row in [headings.clone()].into_iter().chain(group.iter().map(Outcome::cells)) {
            let padded = row.iter().zip(widths).map(|(cell, width)| {
                format!("  {cell}{}", " ".repeat(width - display_width(cell)))
            });
            text += padded.collect::<String>().trim_end();
            text += "\n";
        }
        text += "\n";
    }
    text + &outcomes.first().map(|first| paragraph(&first.legend())).unwrap_or_default()
}

fn paragraph(text: &str) -> String {
    textwrap::fill(text, TEXT_WIDTH) + "\n"
}
