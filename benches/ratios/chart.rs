//! The README's chart: each configured row's ratio to its peer, as bars that start at "the same speed".

use std::fmt::Write;

use anyhow::{Result, ensure};

use crate::measure::Measured;
use crate::report::threads;
use crate::suite::cores;
use crate::suite::row::Section;

const WIDTH: f64 = 860.0;
const PLOT_LEFT: f64 = 380.0;
const PLOT_RIGHT: f64 = WIDTH - 64.0;
const PLOT_TOP: f64 = 78.0;
const BAR: f64 = 12.0;
const GAP: f64 = 14.0;
const COLOURS: [&str; 8] =
    ["#8ecae6", "#219ebc", "#023047", "#ffb703", "#fb8500", "#9d4edd", "#588157", "#6c757d"];

pub fn draw(table: &[Measured]) -> Result<String> {
    let is_drawn =
        |main: &&Measured| main.row.section == Section::Configured && main.row.contenders.len() > 1;
    let rows: Vec<&Measured> = table.iter().filter(is_drawn).collect();
    ensure!(!rows.is_empty(), "the chart needs a configured row and its peer");

    // The scale is logarithmic, so that half as fast and twice as fast look the same size.
    let powers =
        || rows.iter().flat_map(|row| &row.runs).map(|run| run.scores[1].ratio.median.log2());
    let (least, most) = (powers().fold(-0.5, f64::min), powers().fold(1.0, f64::max));
    let x_of = |power: f64| PLOT_LEFT + (power - least) / (most - least) * (PLOT_RIGHT - PLOT_LEFT);
    let row_height = rows[0].runs.len().max(3) as f64 * BAR + GAP;
    let bottom = PLOT_TOP + rows.len() as f64 * row_height;
    let height = bottom + 30.0;

    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>
"##
    );
    let title = format!("Throughput of millpond ÷ its peer, on {} cores", cores());
    text(&mut svg, 20.0, 30.0, r#"font-size="17" font-weight="bold""#, &title)?;
    for (place, run) in rows[0].runs.iter().enumerate() {
        let x = 20.0 + 104.0 * place as f64;
        bar(&mut svg, x, x + BAR, 45.0, place)?;
        text(&mut svg, x + 18.0, 55.0, "", &threads(run.threads))?;
    }
    for power in least.ceil() as i32..=most.floor() as i32 {
        let (x, colour) = (x_of(power.into()), if power == 0 { "#1f2328" } else { "#d8dee4" });
        writeln!(svg, r#"<path d="M{x:.1} {}V{bottom}" stroke="{colour}"/>"#, PLOT_TOP - 8.0)?;
        text(
            &mut svg,
            x,
            bottom + 16.0,
            r#"text-anchor="middle""#,
            &format!("{}×", 2f64.powi(power)),
        )?;
    }
    for (index, Measured { row, runs }) in rows.iter().enumerate() {
        let top = PLOT_TOP + index as f64 * row_height;
        text(&mut svg, 20.0, top + 14.0, "", &row.title)?;
        let peer = format!("against {}", row.contenders[1].name);
        text(&mut svg, 20.0, top + 30.0, r##"font-size="11" fill="#59636e""##, &peer)?;
        for (place, run) in runs.iter().enumerate() {
            let ratio = run.scores[1].ratio.median;
            let (even, end, y) = (x_of(0.0), x_of(ratio.log2()), top + place as f64 * BAR);
            bar(&mut svg, even.min(end), even.max(end), y, place)?;
            let loss = if ratio < 0.995 { r##" fill="#cf222e""## } else { "" };
            let style = format!(r#"font-size="11"{loss}"#);
            text(&mut svg, even.max(end) + 5.0, y + 9.5, &style, &format!("{ratio:.2}×"))?;
        }
    }
    Ok(svg + "</svg>\n")
}

fn bar(svg: &mut String, left: f64, right: f64, top: f64, series: usize) -> std::fmt::Result {
    let (bottom, colour) = (top + BAR - 1.0, COLOURS[series % COLOURS.len()]);
    writeln!(svg, r#"<path d="M{left:.1} {top}H{right:.1}V{bottom}H{left:.1}z" fill="{colour}"/>"#)
}

fn text(svg: &mut String, x: f64, y: f64, style: &str, text: &str) -> std::fmt::Result {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    writeln!(svg, r#"<text x="{x:.1}" y="{y:.1}" {style}>{text}</text>"#)
}
