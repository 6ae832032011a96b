//! A line on a terminal that says what a long command is doing. A pipe gets nothing.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::reconcile::Reconciler;

/// It clears itself when it is dropped.
pub fn spinner(what: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {prefix} {msg} {elapsed:.dim}").expect("the template is valid");
    let bar = ProgressBar::new_spinner().with_style(style).with_prefix(what).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

pub fn during<T>(what: &'static str, work: impl FnOnce() -> T) -> T {
    let _bar = spinner(what);
    work()
}

pub async fn counting<T>(what: &'static str, reconciler: &Reconciler, work: impl Future<Output = T>) -> T {
    let (bar, mut progress, mut work) = (spinner(what), reconciler.progress.subscribe(), std::pin::pin!(work));
    loop {
        tokio::select! {
            result = &mut work => return result,
            Ok(()) = progress.changed() => {
                let (done, all) = *progress.borrow();
                bar.set_message(format!("{done} of {all} clusters"));
            }
        }
    }
}
