//! One decision over several claims: leases first, then a call for each place that holds keys.

use std::sync::Arc;

use tokio::time::Instant;

use super::denials::Trip;
use super::lease::{Lease, Renewal};
use super::script::{Answer, Mode, Question};
use super::{Claim, KeyError};
use crate::Decision;

/// Each claim's decision. If one is denied, others may have none.
pub(super) async fn decide(
    claims: &[Claim<'_>],
    mode: Mode,
) -> Result<Vec<Option<Decision>>, KeyError> {
    let decisions = vec![None; claims.len()];
    let mut round = Round { claims, start: Instant::now(), decisions, drawn: Vec::new() };
    let outcome = round.run(mode).await;
    if outcome.is_err() || round.is_denied() {
        for (index, lease) in round.drawn {
            lease.put_back(claims[index].cost);
            round.decisions[index] = None;
        }
    }
    outcome.map(|()| round.decisions)
}

struct Round<'a> {
    claims: &'a [Claim<'a>],
    start: Instant,
    decisions: Vec<Option<Decision>>,
    /// The claims that a lease has paid for.
    drawn: Vec<(usize, Arc<Lease>)>,
}

/// Claims that one call can decide.
#[derive(Default)]
struct Group<'a> {
    indexes: Vec<usize>,
    questions: Vec<Question<'a>>,
}

impl<'a> Round<'a> {
    async fn run(&mut self, mode: Mode) -> Result<(), KeyError> {
        self.refuse_repeats()?;
        if mode == Mode::Take {
            for index in 0..self.claims.len() {
                if self.claims[index].limit.leases.is_some() {
                    Box::pin(self.draw_on_lease(index)).await?;
                    if self.is_denied() {
                        return Ok(());
                    }
                }
            }
        }
        let mut groups = self.undecided_groups();
        if groups.len() > 1 && mode == Mode::Take {
            for group in &groups {
                self.decide_group(group, Mode::Check).await?;
            }
            // The likeliest to lose a race goes first, when nothing has been charged yet.
            groups
                .sort_by_key(|group| group.indexes.iter().map(|&at| self.requests_left(at)).min());
        }
        for group in &groups {
            if self.is_denied() {
                break;
            }
            self.decide_group(group, mode).await?;
        }
        Ok(())
    }

    /// The script reads every key before it writes any, so it would miss one of the two charges.
    fn refuse_repeats(&self) -> Result<(), KeyError> {
        for (index, claim) in self.claims.iter().enumerate() {
            let is_same = |other: &Claim<'_>| {
                (other.key, &other.limit.name) == (claim.key, &claim.limit.name)
                    && other.redis_key() == claim.redis_key()
            };
            if self.claims[..index].iter().any(is_same) {
                return Err(KeyError::repeated(claim.redis_key()));
            }
        }
        Ok(())
    }

    fn is_denied(&self) -> bool {
        self.decisions.iter().flatten().any(|decision| !decision.is_allowed())
    }

    fn requests_left(&self, index: usize) -> u64 {
        let remaining = self.decisions[index].map_or(0, |decision| decision.remaining());
        remaining.checked_div(self.claims[index].cost).unwrap_or(u64::MAX)
    }

    /// Leaves the claim undecided if no lease can be had for it, to be asked for like any other.
    async fn draw_on_lease(&mut self, index: usize) -> Result<(), KeyError> {
        let (claim, start) = (self.claims[index], self.start);
        let Some(leases) = claim.limit.leases.as_ref().filter(|_| claim.cost > 0) else {
            return Ok(());
        };
        let spend = |lease: Arc<Lease>| {
            lease.spend(claim.cost, claim.cost, claim.now()).map(|answer| (lease, answer))
        };
        let fetch = |most| async move {
            let answered = ask(&[claim], &[question(claim, most)], Mode::Take, start).await?;
            Ok(answered.map(|(answers, trip)| (answers[0], trip)))
        };
        let holder = leases.holder(claim.key);
        let present = holder.load_full();
        let paid = match spend(Arc::clone(&present)) {
            Some(paid) => Some(paid),
            None => match leases.renew(&holder, &present, claim.cost, claim.now(), fetch).await {
                Renewal::Fetched(lease, answer) => Some((lease, answer)),
                Renewal::Joined(lease) => spend(lease),
                Renewal::Unanswered => None,
                Renewal::Failed(error) => return Err(error),
            },
        };
        self.decisions[index] = match paid {
            Some((lease, answer)) => {
                self.drawn.extend((answer.taken > 0).then_some((index, lease)));
                Some(claim.decision(answer))
            }
            None => claim.remembered_denial(claim.now()),
        };
        Ok(())
    }

    fn undecided_groups(&self) -> Vec<Group<'a>> {
        let (mut places, mut groups) = (Vec::new(), Vec::<Group<'a>>::new());
        for (index, &claim) in self.claims.iter().enumerate() {
            if self.decisions[index].is_some() {
                continue;
            }
            let question = question(claim, claim.cost);
            let place = claim.limit.store.place(&question.redis_key);
            let at = places.iter().position(|other| *other == place).unwrap_or_else(|| {
                places.push(place);
                groups.push(Group::default());
                groups.len() - 1
            });
            groups[at].indexes.push(index);
            groups[at].questions.push(question);
        }
        groups
    }

    async fn decide_group(&mut self, group: &Group<'_>, mode: Mode) -> Result<(), KeyError> {
        let claims: Vec<_> = group.indexes.iter().map(|&index| self.claims[index]).collect();
        match ask(&claims, &group.questions, mode, self.start).await? {
            Some((answers, _)) => {
                for (&index, answer) in group.indexes.iter().zip(answers) {
                    self.decisions[index] = Some(self.claims[index].decision(answer));
                }
            }
            None => self.fall_back(group.indexes.clone(), mode),
        }
        Ok(())
    }

    /// Local limiters are checked and charged one by one, as slots are.
    fn fall_back(&mut self, mut indexes: Vec<usize>, mode: Mode) {
        if mode != Mode::Take || indexes.len() > 1 {
            let dry_run = if mode == Mode::Peek { Mode::Peek } else { Mode::Check };
            for &index in &indexes {
                self.decisions[index] = Some(self.claims[index].fall_back(dry_run));
            }
            indexes.sort_by_key(|&index| self.requests_left(index));
        }
        for index in indexes {
            if mode == Mode::Take && !self.is_denied() {
                self.decisions[index] = Some(self.claims[index].fall_back(Mode::Take));
            }
        }
    }
}

fn question(claim: Claim<'_>, most: u64) -> Question<'_> {
    Question { redis_key: claim.redis_key(), terms: &claim.limit.terms, cost: claim.cost, most }
}

/// Makes one call, with a question for each claim. `None` if Redis cannot answer.
async fn ask(
    claims: &[Claim<'_>],
    questions: &[Question<'_>],
    mode: Mode,
    start: Instant,
) -> Result<Option<(Vec<Answer>, Trip)>, KeyError> {
    let store = &claims[0].limit.store;
    let sent = store.time.now();
    let Some(answers) = store.ask(questions, mode, start).await? else { return Ok(None) };
    let trip = Trip { sent, received: store.time.now() };
    claims.iter().zip(&answers).for_each(|(claim, &answer)| claim.learn(answer, trip, mode));
    Ok(Some((answers, trip)))
}
