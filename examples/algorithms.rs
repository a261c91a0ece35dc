//! Draws the same bursty traffic through every algorithm.
//!
//!     cargo run --example algorithms > docs/algorithms.svg

use std::time::Duration;

use anyhow::Result;
use millpond::{Algorithm, Limiter, ManualClock, Quota};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const QUOTA: Quota = Quota::per_minute(10);
const MINUTES: i32 = 8;

const PASSED: RGBColor = RGBColor(0, 90, 160);
const DENIED: RGBColor = RGBColor(245, 175, 120);
const RULE: RGBColor = RGBColor(215, 215, 215);

// In pixels.
const SECOND: i32 = 2;
const DOT: i32 = 6;
const LEFT: i32 = 160;
const HEADER: i32 = 76;
const ROW: i32 = 80;

/// A stretch of traffic: its name, and how many requests arrive at which second.
struct Scene {
    name: &'static str,
    arrivals: Vec<(i32, i32)>,
}

fn scenes() -> [Scene; 3] {
    [
        Scene { name: "around the clock's minute", arrivals: vec![(57, 10), (63, 10)] },
        Scene {
            name: "a minute after a lone request",
            arrivals: vec![(150, 1), (207, 10), (213, 10)],
        },
        Scene {
            name: "twice the rate, for two minutes",
            arrivals: (330..450).step_by(3).map(|second| (second, 1)).collect(),
        },
    ]
}

impl Scene {
    fn last_second(&self) -> i32 {
        self.arrivals[self.arrivals.len() - 1].0
    }
}

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

fn x_of(second: i32) -> i32 {
    LEFT + second * SECOND
}

fn write(canvas: &Canvas, text: &str, at: (i32, i32), align: HPos) -> Result<()> {
    let style = TextStyle::from(("sans-serif", 19)).pos(Pos::new(align, VPos::Center));
    Ok(canvas.draw_text(text, &style, at)?)
}

fn draw_dot(canvas: &Canvas, at: (i32, i32), is_allowed: bool) -> Result<()> {
    let colour = if is_allowed { PASSED } else { DENIED };
    Ok(canvas.draw(&Circle::new(at, DOT / 2, colour.filled()))?)
}

fn draw_frame(canvas: &Canvas, bottom: i32) -> Result<()> {
    canvas.fill(&WHITE)?;
    write(canvas, &format!("Quota: {QUOTA}"), (12, 20), HPos::Left)?;
    for (x, label, is_allowed) in [(LEFT, "passed", true), (LEFT + 90, "denied", false)] {
        draw_dot(canvas, (x, 20), is_allowed)?;
        write(canvas, label, (x + 10, 20), HPos::Left)?;
    }
    for scene in scenes() {
        let middle = x_of(scene.arrivals[0].0.midpoint(scene.last_second()));
        write(canvas, scene.name, (middle, HEADER - 20), HPos::Center)?;
    }
    for minute in 0..=MINUTES {
        let x = x_of(60 * minute);
        canvas.draw(&PathElement::new([(x, HEADER), (x, bottom + 6)], RULE))?;
        write(canvas, &format!("{minute}:00"), (x, bottom + 20), HPos::Center)?;
    }
    Ok(())
}

/// One dot for each request, stacked where several arrive at once.
fn draw_row(canvas: &Canvas, algorithm: Algorithm, floor: i32) -> Result<()> {
    let clock = ManualClock::new();
    let limiter = Limiter::builder(QUOTA).algorithm(algorithm).clock(clock.clone()).build()?;
    canvas.draw(&PathElement::new([(12, floor), (x_of(60 * MINUTES), floor)], RULE))?;
    write(canvas, &algorithm.to_string(), (12, floor - ROW / 2), HPos::Left)?;
    for scene in scenes() {
        let (mut asked, mut passed) = (0, 0);
        for &(second, requests) in &scene.arrivals {
            clock.advance_to(Duration::from_secs(second.try_into()?));
            for height in 1..=requests {
                let is_allowed = limiter.try_acquire().is_allowed();
                (asked, passed) = (asked + 1, passed + u32::from(is_allowed));
                draw_dot(canvas, (x_of(second), floor - height * DOT), is_allowed)?;
            }
        }
        let beside = (x_of(scene.last_second()) + 2 * DOT, floor - ROW / 2);
        write(canvas, &format!("{passed} of {asked}"), beside, HPos::Left)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let bottom = HEADER + ROW * Algorithm::ALL.len() as i32;
    let size = (x_of(60 * MINUTES) as u32 + 40, bottom as u32 + 40);
    let mut svg = String::new();
    {
        let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        draw_frame(&canvas, bottom)?;
        for (row, &algorithm) in (1..).zip(Algorithm::ALL) {
            draw_row(&canvas, algorithm, HEADER + row * ROW)?;
        }
        canvas.present()?;
    }
    print!("{svg}");
    Ok(())
}
