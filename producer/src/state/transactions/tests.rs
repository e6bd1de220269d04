use super::*;

const TIMEOUT: Duration = Duration::from_secs(60);
const COMMIT: Step = Step::End(Decision::Commit);
const ABORT: Step = Step::End(Decision::Abort);

fn epoch(epoch: i16) -> Option<ProducerId> {
    Some(ProducerId { id: 7, epoch })
}

fn error() -> Error {
    Error::usage("refused")
}

fn orders() -> TopicPartition {
    TopicPartition::new("orders", 0)
}

fn offsets() -> Offsets {
    Offsets {
        group: GroupMetadata::new("billing", "", -1, None),
        offsets: [(orders(), 5.into())].into(),
    }
}

struct Rig {
    state: Transactions,
    ticket: Ticket,
    now: Instant,
}

impl Rig {
    fn begun(protocol: Protocol, raises_epochs: bool) -> Self {
        let mut state = Transactions::new(TIMEOUT);
        assert!(state.begin().is_none());
        state.note_features(Features { epoch: 1, protocol, raises_epochs });
        state.succeeded(Step::Init, epoch(0)).unwrap();
        Self { ticket: state.begin().unwrap(), state, now: Instant::now() }
    }

    /// A transaction that may write to a partition.
    fn writing(protocol: Protocol, raises_epochs: bool) -> Self {
        let mut rig = Self::begun(protocol, raises_epochs);
        if rig.state.admit(&orders(), rig.now).is_none() {
            rig.succeed(Step::AddPartitions(vec![orders()]), None);
        }
        assert_eq!(rig.state.admit(&orders(), rig.now), epoch(0));
        rig
    }

    fn next(&mut self) -> Option<Step> {
        self.state.next_step(true, self.now).unwrap()
    }

    fn succeed(&mut self, step: Step, producer: Option<ProducerId>) {
        assert_eq!(self.next().as_ref(), Some(&step));
        self.state.succeeded(step, producer).unwrap();
    }

    fn refuse(&mut self, step: Step, refusal: fn(Error) -> Refusal) -> Result<(), Error> {
        assert_eq!(self.next().as_ref(), Some(&step));
        self.state.refused(&step, refusal(error()), self.now).inspect_err(|e| self.state.stop(e))
    }

    fn commit(&mut self) {
        self.state.decide(Some(&self.ticket), Decision::Commit);
    }

    fn outcome(&mut self) -> Result<(), Error> {
        self.state.take_outcome(&self.ticket).unwrap()
    }
}

#[test]
fn version_1_adds_partitions_and_groups_and_keeps_its_epoch() {
    let mut rig = Rig::writing(Protocol::V1, true);
    rig.state.add_offsets(offsets());
    rig.commit();
    rig.succeed(Step::AddOffsets("billing".into()), None);
    rig.succeed(Step::CommitOffsets(offsets().into()), None);
    assert!(rig.state.take_outcome(&rig.ticket).is_none());
    rig.succeed(COMMIT, None);
    assert!(rig.outcome().is_ok() && rig.state.begin().is_some());
    assert_eq!((rig.state.producer(), rig.state.admit(&orders(), rig.now)), (epoch(0), None));
}

#[test]
fn version_2_adds_nothing_and_adopts_the_next_epoch() {
    let mut rig = Rig::writing(Protocol::V2, true);
    rig.state.add_offsets(offsets());
    rig.commit();
    rig.succeed(Step::CommitOffsets(offsets().into()), None);
    rig.succeed(COMMIT, epoch(1));
    assert_eq!((rig.next(), rig.state.producer()), (None, epoch(1)));
}

#[test]
fn an_empty_transaction_ends_without_a_request() {
    for protocol in [Protocol::V1, Protocol::V2] {
        let mut rig = Rig::begun(protocol, true);
        rig.commit();
        assert!(rig.next().is_none() && rig.outcome().is_ok());
    }
}

#[test]
fn a_commit_waits_for_its_batches_and_aborts_if_one_fails() {
    let mut rig = Rig::writing(Protocol::V1, true);
    rig.commit();
    assert_eq!(rig.state.next_step(false, rig.now).unwrap(), None);
    rig.state.record_failed(&error(), true);
    rig.succeed(ABORT, None);
    assert!(matches!(rig.outcome(), Err(Error::Aborted { cause: Some(_) })));
    assert_eq!((rig.state.begin().is_some(), rig.next()), (false, Some(Step::Init)));
}

#[test]
fn an_unanswered_commit_is_only_repeated_and_then_its_epoch_is_left_behind() {
    let mut rig = Rig::writing(Protocol::V1, true);
    rig.commit();
    rig.refuse(COMMIT, Refusal::Unanswered).unwrap();
    rig.state.decide(None, Decision::Abort);
    rig.now += 2 * TIMEOUT;
    rig.refuse(COMMIT, Refusal::Retry).unwrap();
    rig.succeed(COMMIT, None);
    assert!(rig.outcome().is_ok());
    assert_eq!(rig.next(), Some(Step::Init));
}

#[test]
fn a_fenced_commit_is_in_doubt_only_after_an_unanswered_one() {
    for unanswered in [false, true] {
        let mut rig = Rig::writing(Protocol::V2, true);
        rig.commit();
        rig.refuse(COMMIT, if unanswered { Refusal::Unanswered } else { Refusal::Retry }).unwrap();
        rig.refuse(COMMIT, Refusal::Fatal).unwrap_err();
        assert_eq!(rig.outcome().unwrap_err().is_in_doubt(), unanswered);
    }
}

#[test]
fn a_transaction_that_the_coordinator_timed_out_is_aborted_and_the_producer_goes_on() {
    let mut rig = Rig::writing(Protocol::V2, true);
    rig.commit();
    rig.refuse(COMMIT, Refusal::InvalidState).unwrap();
    rig.succeed(ABORT, epoch(2));
    assert!(matches!(rig.outcome(), Err(Error::Aborted { .. })) && rig.state.begin().is_some());
}

#[test]
fn offsets_are_not_retried_past_the_transactions_timeout() {
    let mut rig = Rig::writing(Protocol::V2, true);
    rig.state.add_offsets(offsets());
    rig.commit();
    for _ in 0..2 {
        rig.refuse(Step::CommitOffsets(offsets().into()), Refusal::Retry).unwrap();
        rig.now += TIMEOUT;
    }
    assert_eq!(rig.next(), Some(ABORT));
}

#[test]
fn an_abort_of_what_the_coordinator_never_knew_succeeds() {
    let mut rig = Rig::begun(Protocol::V1, true);
    rig.state.admit(&orders(), rig.now);
    rig.refuse(Step::AddPartitions(vec![orders()]), Refusal::Abortable).unwrap();
    rig.state.decide(None, Decision::Abort);
    rig.refuse(ABORT, Refusal::InvalidState).unwrap();
    assert!(rig.outcome().is_ok());
}

#[test]
fn a_fenced_commit_is_believed_only_if_the_abort_is_refused_too() {
    let fenced = |_| Refusal::Fatal(Error::Fenced { transactional_id: "till".into() });
    for is_fenced in [false, true] {
        let mut rig = Rig::writing(Protocol::V2, true);
        rig.commit();
        rig.refuse(COMMIT, fenced).unwrap();
        match is_fenced {
            true => drop(rig.refuse(ABORT, fenced).unwrap_err()),
            false => rig.succeed(ABORT, epoch(1)),
        }
        assert_eq!(rig.outcome().unwrap_err().is_fatal(), is_fenced);
        assert_eq!(rig.state.begin().is_none(), is_fenced);
    }
}

#[test]
fn a_broken_sequence_is_fatal_where_the_epoch_cannot_be_raised() {
    let mut rig = Rig::writing(Protocol::V1, false);
    rig.state.record_failed(&error(), true);
    rig.commit();
    assert_eq!(rig.next(), Some(ABORT));
    assert!(rig.state.succeeded(ABORT, None).is_err());
}

#[test]
fn the_protocol_changes_between_transactions_with_a_new_epoch() {
    let mut rig = Rig::writing(Protocol::V1, true);
    rig.state.note_features(Features { epoch: 3, protocol: Protocol::V2, raises_epochs: true });
    rig.state.note_features(Features { epoch: 2, protocol: Protocol::V1, raises_epochs: true });
    rig.commit();
    rig.succeed(COMMIT, None);
    assert_eq!(rig.state.protocol(), Protocol::V1);
    rig.succeed(Step::Init, epoch(1));
    assert_eq!(rig.state.protocol(), Protocol::V2);
}

#[test]
fn the_failure_of_a_commit_that_nobody_waited_for_is_kept() {
    let mut rig = Rig::begun(Protocol::V2, true);
    rig.state.record_failed(&error(), false);
    rig.commit();
    assert_eq!(rig.next(), None);
    assert!(rig.state.take_unreported().is_err() && rig.state.take_unreported().is_ok());
    assert!(rig.outcome().is_err(), "its caller hears of it too, however late");
}
