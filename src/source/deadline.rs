//! Ending a fetch that takes too long. A server that answers SSH's keep-alives can otherwise hold one for ever.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

const UNTIL_IT_STARTS: Duration = Duration::from_secs(1);

/// Gives nothing if `fetch` failed because its time was up. Its flag is then raised, and the process whose id it
/// has written to `pid_file` is killed: gix neither hands out its `ssh` nor looks at the flag while it waits.
pub fn within<T, E>(
    limit: Duration,
    pid_file: &Path,
    fetch: impl FnOnce(&AtomicBool) -> Result<T, E>,
) -> Option<Result<T, E>> {
    // An id that an earlier fetch left may be another process's by now.
    let is_ours = fs::remove_file(pid_file).is_ok() || !pid_file.exists();
    let (is_late, (running, ended)) = (&AtomicBool::new(false), mpsc::channel::<()>());
    let result = std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut wait = limit;
            while ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                is_late.store(true, Ordering::SeqCst);
                if !is_ours || kill(pid_file) {
                    break;
                }
                wait = UNTIL_IT_STARTS;
            }
        });
        let _running = running;
        fetch(is_late)
    });
    (result.is_ok() || !is_late.load(Ordering::SeqCst)).then_some(result)
}

/// Says whether there was a process.
fn kill(pid_file: &Path) -> bool {
    let written = fs::read_to_string(pid_file).unwrap_or_default();
    // Without its line end, it is only the start of an id.
    let pid = written.strip_suffix('\n').and_then(|text| text.parse::<libc::pid_t>().ok());
    // SAFETY: the call takes no pointer. The child keeps its id until the fetch ends and reaps it.
    pid.is_some_and(|pid| pid > 1 && unsafe { libc::kill(pid, libc::SIGKILL) } == 0)
}
