//! Outcomes as a page or an image.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::prelude::*;

use crate::{Outcome, Point};

/// After Okabe and Ito's, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(170, 30, 70),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(200, 188, 40),
];

/// A title, the least top of its axis, and the value.
type Measure = (&'static str, f64, fn(&Point) -> f64);

const MEASURES: [Measure; 4] = [
    ("Goodput: calls a second that succeed", 1.0, |point| point.goodput),
    ("Load: attempts a second", 1.0, |point| point.load),
    ("Mean latency, in ms", 1.0, |point| point.latency_ms),
    ("Clients with a breaker open, in %", 100.0, |point| point.breakers_open * 100.0),
];

/// One self-contained page with a table and four charts for each scenario. It has no script.
pub fn page(outcomes: &[Outcome]) -> String {
    let scenarios = || outcomes.chunk_by(|a, b| a.scenario == b.scenario).enumerate();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Policies under failure" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "Policies under failure" }
                @if let Some(first) = outcomes.first() { p { (first.legend()) " The fault is shaded." } }
                nav { @for (nth, group) in scenarios() { a href={ "#s" (nth) } { (group[0].scenario) } } }
                @for (nth, group) in scenarios() { section id={ "s" (nth) } { (section(group)) } }
            }
        }
    };
    page.into_string()
}

fn section(outcomes: &[Outcome]) -> Markup {
    html! {
        h2 { (outcomes[0].scenario) }
        p { (outcomes[0].assumptions) }
        table {
            thead { tr { @for heading in Outcome::HEADINGS { th { (heading) } } } }
            tbody {
                @for (outcome, RGBColor(red, green, blue)) in outcomes.iter().zip(COLOURS.iter().cycle()) {
                    tr {
                        th { span.key style=(format!("background: rgb({red} {green} {blue})")) {} (outcome.policy) }
                        @for (heading, cell) in Outcome::HEADINGS.iter().zip(outcome.cells()).skip(1) {
                            td data-heading=(heading) { (cell) }
                        }
                    }
                }
            }
        }
        .charts {
            @for measure in MEASURES {
                figure { figcaption { (measure.0) } (PreEscaped(chart(outcomes, measure, false))) }
            }
        }
    }
}

/// The goodput in the first scenario, as an SVG image with a title and a legend.
pub fn goodput(outcomes: &[Outcome]) -> String {
    let first = outcomes.chunk_by(|a, b| a.scenario == b.scenario).next();
    first.map_or_else(String::new, |outcomes| chart(outcomes, MEASURES[0], true))
}

fn chart(outcomes: &[Outcome], measure: Measure, stands_alone: bool) -> String {
    let mut svg = String::new();
    draw(&mut svg, outcomes, measure, stands_alone).expect("drawing into a string cannot fail");
    svg
}

fn draw(
    svg: &mut String,
    outcomes: &[Outcome],
    (title, least_top, value): Measure,
    stands_alone: bool,
) -> Result<(), Box<dyn std::error::Error>> {
    let points = || outcomes.iter().flat_map(|outcome| &outcome.timeline);
    let end = points().map(|point| point.time).fold(0.0, f64::max)
        + points().next().map_or(1.0, |it| it.time);
    let top =
        points().map(value).fold(least_top, f64::max) * if stands_alone { 1.45 } else { 1.08 };
    let area = SVGBackend::with_string(svg, if stands_alone { (760, 340) } else { (420, 210) })
        .into_drawing_area();
    area.fill(&WHITE)?;
    let (mut builder, font) = (ChartBuilder::on(&area), ("sans-serif", 16));
    if stands_alone {
        builder.caption(format!("{title}, in {:?}", outcomes[0].scenario), ("sans-serif", 20));
    }
    builder.margin(8).margin_right(22).x_label_area_size(22).y_label_area_size(46);
    let mut chart = builder.build_cartesian_2d(0.0..end, 0.0..top)?;
    let count = |count: &f64| {
        if *count >= 1e4 { format!("{:.0}k", count / 1e3) } else { format!("{}", *count as f32) }
    };
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .axis_style(BLACK.mix(0.4))
        .label_style(font);
    mesh.x_labels(8)
        .y_labels(6)
        .x_label_formatter(&|time| format!("{} s", *time as f32))
        .y_label_formatter(&count)
        .draw()?;
    let shade = |fault: &std::ops::Range<f64>| {
        Rectangle::new([(fault.start, 0.0), (fault.end, top)], BLACK.mix(0.09).filled())
    };
    chart.draw_series(outcomes[0].fault.iter().map(shade))?;
    // Where lines coincide, the first policy's is on top.
    for (nth, outcome) in outcomes.iter().enumerate().rev() {
        let line = outcome.timeline.iter().map(|point| (point.time, value(point)));
        let style = COLOURS[nth % COLOURS.len()].stroke_width(2);
        let series = chart.draw_series(LineSeries::new(line, style))?;
        series.label(format!("{}: {}", outcome.policy, outcome.verdict));
        series.legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    if stands_alone {
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperRight)
            .background_style(WHITE.mix(0.9))
            .label_font(font)
            .draw()?;
    }
    Ok(area.present()?)
}
