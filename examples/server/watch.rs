//! Reloading the rules when their file changes.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use millpond::rules::{RuleLimiter, RuleSet, RulesError};

const INTERVAL: Duration = Duration::from_millis(200);

/// Loads the rules, and follows their file from then on.
pub fn start(path: PathBuf) -> Result<RuleLimiter, RulesError> {
    let rules = RuleSet::from_file(&path)?;
    let limiter = RuleLimiter::new(rules.clone())?;
    let follower = limiter.clone();
    thread::spawn(move || follow(&path, &follower, rules));
    Ok(limiter)
}

/// Compares contents, not times, so it also sees a file that is renamed or linked into place.
fn follow(path: &Path, limiter: &RuleLimiter, first: RuleSet) {
    let mut handled = Ok(first);
    let mut previous = handled.clone();
    loop {
        thread::sleep(INTERVAL);
        let latest = RuleSet::from_file(path);
        // Half a file can be valid, and would drop the other half's debts. So wait until it rests.
        if latest == previous && latest != handled {
            match latest.clone().and_then(|rules| limiter.reload(rules)) {
                Ok(()) => eprintln!("reloaded {}", path.display()),
                Err(error) => eprintln!("the old rules stay in force: {error}"),
            }
            handled = latest.clone();
        }
        previous = latest;
    }
}
