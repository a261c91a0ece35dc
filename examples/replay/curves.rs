//! Hit-ratio curves, as SVG.

use anyhow::Result;
use plotters::prelude::*;

use crate::cache::{POLICIES, Score};
use crate::report::percent;

/// One for each policy. Later curves are thinner, so that one which they cover still shows.
const PENS: [(RGBColor, u32); 3] =
    [(RGBColor(86, 180, 233), 5), (RGBColor(2, 48, 71), 2), (RGBColor(213, 94, 0), 2)];

pub fn draw(scores: &[Score], requests: u64) -> Result<String> {
    // The scale of capacities is logarithmic, and has no place for zero.
    let place = |score: &Score| (score.capacity.max(1) as f64).log2();
    let least = scores.iter().map(place).fold(f64::MAX, f64::min).floor();
    let most = scores.iter().map(place).fold(least + 1.0, f64::max).ceil();

    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (760, 460)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .margin(24)
            .x_label_area_size(44)
            .y_label_area_size(56)
            .build_cartesian_2d(least..most, 0.0..100.0)?;
        chart
            .configure_mesh()
            .x_labels((most - least).min(8.0) as usize + 1)
            .light_line_style(TRANSPARENT)
            .label_style(("sans-serif", 15))
            .x_desc("capacity, in entries")
            .y_desc("hit ratio")
            .x_label_formatter(&|power| format!("{:.0}", power.exp2()))
            .y_label_formatter(&|ratio| format!("{ratio:.0} %"))
            .draw()?;
        for ((name, _), (colour, width)) in POLICIES.into_iter().zip(PENS) {
            let own = scores.iter().filter(|score| score.policy == name);
            let mut points: Vec<_> =
                own.map(|score| (place(score), percent(score.hits, requests))).collect();
            if points.is_empty() {
                continue;
            }
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            let pen = colour.filled().stroke_width(width);
            chart
                .draw_series(LineSeries::new(points, pen).point_size(width + 1))?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], pen));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::LowerRight)
            .label_font(("sans-serif", 15))
            .background_style(WHITE)
            .draw()?;
        area.present()?;
    }
    Ok(svg)
}
