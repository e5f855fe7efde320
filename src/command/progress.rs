//! A line on standard error that shows long work, if that is a terminal. Short work never shows it.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// Dropping it wipes the line. Only one may live at a time.
pub struct Progress(Option<Line>);

struct Line {
    bar: ProgressBar,
    /// Dropping it ends the painter.
    alive: Sender<()>,
    painter: JoinHandle<()>,
}

impl Progress {
    /// For work of unknown length.
    pub fn spinner(activity: &'static str) -> Self {
        Self(Line::start(activity, None, "{spinner} {msg} {elapsed}"))
    }

    /// For work of which each step ends with [`advance`](Self::advance).
    pub fn bar(activity: &'static str, steps: usize) -> Self {
        Self(Line::start(activity, Some(steps as u64), "{msg} {bar:30} {pos}/{len} {elapsed}"))
    }

    pub fn advance(&self) {
        if let Some(line) = &self.0 {
            line.bar.inc(1);
        }
    }
}

impl Line {
    fn start(activity: &'static str, steps: Option<u64>, template: &str) -> Option<Self> {
        if !io::stderr().is_terminal() {
            return None;
        }
        let style = ProgressStyle::with_template(template).expect("the template is well formed");
        let bar = ProgressBar::with_draw_target(steps, ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_message(activity);
        let (alive, dropped) = mpsc::channel();
        let painted = bar.clone();
        let paint = move || {
            let outlives = |time| dropped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if outlives(DELAY) {
                *shown() = Some(painted.clone());
                painted.set_draw_target(ProgressDrawTarget::stderr());
                while outlives(TICK) {
                    painted.tick();
                }
                painted.finish_and_clear();
                *shown() = None;
            }
        };
        Some(Self { bar, alive, painter: thread::Builder::new().spawn(paint).ok()? })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(Line { alive, painter, .. }) = self.0.take() {
            drop(alive);
            let _ = painter.join();
        }
    }
}

/// Takes the line away while `print` runs.
pub fn suspend<T>(print: impl FnOnce() -> T) -> T {
    match &*shown() {
        Some(bar) => bar.suspend(print),
        None => print(),
    }
}

fn shown() -> MutexGuard<'static, Option<ProgressBar>> {
    static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);
    SHOWN.lock().unwrap_or_else(PoisonError::into_inner)
}
