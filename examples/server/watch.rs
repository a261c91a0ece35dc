//! Reloading the rules when their file changes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use millpond::rules::RuleSet;

use crate::limits::Limits;

const INTERVAL: Duration = Duration::from_millis(200);

/// Follows the file from which the `first` rules were read.
pub fn start(path: PathBuf, limits: Arc<dyn Limits>, first: RuleSet) {
    thread::spawn(move || follow(&path, &*limits, first));
}

/// Compares contents, not times, so it also sees a file that is renamed or linked into place.
fn follow(path: &Path, limits: &dyn Limits, first: RuleSet) {
    let mut handled = Ok(first);
    let mut previous = handled.clone();
    loop {
        thread::sleep(INTERVAL);
        let latest = RuleSet::from_file(path);
        // Half a file can be valid, and would drop the other half's debts. So wait until it rests.
        if latest == previous && latest != handled {
            match latest.clone().and_then(|rules| limits.reload(rules)) {
                Ok(()) => eprintln!("reloaded {}", path.display()),
                Err(error) => eprintln!("the old rules stay in force: {error}"),
            }
            handled = latest.clone();
        }
        previous = latest;
    }
}
