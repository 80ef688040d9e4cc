//! Prints results to stdout, and progress, warnings and errors to stderr. Write errors, such as a
//! closed pipe, are ignored.

use std::cell::{Cell, RefCell};
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::base::error::Problem;
use crate::base::progress::Progress;
use crate::render::escape::{for_log, visible, visible_lines};
use crate::render::text;

/// How often progress is logged when stderr is not a terminal.
const LOG_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Console {
    bar: RefCell<Option<ProgressBar>>,
    /// How many changes are done, and how many there are in total.
    count: Cell<(usize, usize)>,
    last_logged: Cell<Option<Instant>>,
}

impl Console {
    /// Prints text for people to stdout, coloured on a terminal unless `NO_COLOR` is set. Anything
    /// that a CI runner would take for a workflow command is escaped.
    pub fn text(&self, text: &str) {
        let _ = anstream::stdout().lock().write_all(for_log(text).as_bytes());
    }

    /// Prints output for programs to stdout, byte for byte.
    pub fn raw(&self, text: &str) {
        let _ = std::io::stdout().lock().write_all(text.as_bytes());
    }

    /// Prints to stderr, escaped like [`Console::text`], without garbling the progress bar.
    pub fn note(&self, text: &str) {
        let write = || drop(anstream::stderr().lock().write_all(for_log(text).as_bytes()));
        match &*self.bar.borrow() {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    pub fn errors(&self, problems: &[Problem]) {
        self.note(&text::errors(problems));
    }

    pub fn warnings(&self, problems: &[Problem]) {
        self.note(&text::warnings(problems));
    }

    pub fn is_interactive(&self) -> bool {
        std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
    }

    pub async fn confirm(&self, question: &str) -> bool {
        self.note(question);
        let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok()).await;
        answer
            .ok()
            .flatten()
            .is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }
}

impl Progress for Console {
    fn begin(&self, total: usize) {
        self.count.set((0, total));
        self.last_logged.set(Some(Instant::now()));
        if total > 0 && std::io::stderr().is_terminal() {
            let style =
                ProgressStyle::with_template("{elapsed:>4} [{bar:30}] {pos}/{len} {wide_msg}")
                    .unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = ProgressBar::new(total as u64).with_style(style.progress_chars("=> "));
            bar.enable_steady_tick(Duration::from_millis(250));
            self.bar.replace(Some(bar));
        }
    }

    fn advance(&self, name: &str) {
        let (done, total) = self.count.get();
        self.count.set((done + 1, total));
        if let Some(bar) = &*self.bar.borrow() {
            bar.set_message(visible(name));
            bar.inc(1);
        } else if self.last_logged.get().is_some_and(|last| last.elapsed() >= LOG_EVERY) {
            self.last_logged.set(Some(Instant::now()));
            self.note(&format!("{} of {total} changes done\n", done + 1));
        }
    }

    /// Prefixes each line with its Workspace, so that the output of parallel runs stays readable.
    fn log(&self, subject: &str, line: &str) {
        self.note(
            &visible_lines(line)
                .lines()
                .map(|line| format!("[{subject}] {line}\n"))
                .collect::<String>(),
        );
    }

    fn end(&self) {
        self.bar.take().inspect(ProgressBar::finish_and_clear);
    }
}
