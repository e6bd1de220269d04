use std::{fmt, sync::Arc};

use tokio::time::Instant;

use crate::{share::SharePartition, state::Shared};

/// The settings and records of one share group. Made by
/// [`Cluster::share_group`](crate::Cluster::share_group).
///
/// Its members and its coordinator are found under the same id in
/// [`Cluster::group`](crate::Cluster::group), as those of any group are.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// # let cluster = ottla_testkit::Cluster::new();
/// # cluster.create_topic("jobs", 1);
/// let workers = cluster.share_group("workers");
/// workers.set_config("share.auto.offset.reset", "earliest");
/// workers.set_config("share.record.lock.duration.ms", 2000);
/// assert_eq!(workers.start_offset("jobs", 0), None);
/// # }
/// ```
#[derive(Clone)]
pub struct ShareGroup {
    pub(crate) shared: Arc<Shared>,
    pub(crate) id: String,
}

impl ShareGroup {
    /// Changes one of the group's settings, as `kafka-configs.sh --entity-type groups` would. Any
    /// positive number is allowed, where Kafka has bounds. Locks that are held keep their time.
    ///
    /// | Name | Default |
    /// |---|---|
    /// | `share.auto.offset.reset` | `latest`; or `earliest` |
    /// | `share.isolation.level` | `read_uncommitted`; or `read_committed` |
    /// | `share.record.lock.duration.ms` | 30000 |
    /// | `share.delivery.count.limit` | 5 |
    /// | `share.partition.max.record.locks` | 2000 |
    /// | `share.renew.acknowledge.enable` | `true` |
    /// | `share.heartbeat.interval.ms` | 500; Kafka's is 5000 |
    /// | `share.session.timeout.ms` | 45000 |
    ///
    /// # Panics
    /// If the name is not one of these, or the value does not fit it.
    #[track_caller]
    pub fn set_config(&self, name: &str, value: impl fmt::Display) {
        let value = value.to_string();
        let set = self.shared.control(|it| it.shares.settings_mut(&self.id).set(name, &value));
        assert!(set.is_some(), "the testkit's share groups have no setting {name}={value}");
    }

    /// The offset below which every record is accepted, rejected or out of deliveries. `None` until
    /// the group first fetches the partition.
    pub fn start_offset(&self, topic: &str, partition: i32) -> Option<i64> {
        self.look(topic, partition, SharePartition::start)
    }

    /// Every time that an offset of the partition was acquired, oldest first. Transaction markers
    /// and offsets that compaction has emptied are acquired too.
    pub fn deliveries(&self, topic: &str, partition: i32) -> Vec<ShareDelivery> {
        self.look(topic, partition, |share| share.history().to_vec()).unwrap_or_default()
    }

    /// Ends every lock as if its time had run out.
    pub fn expire_locks(&self) {
        self.shared.control(|state| state.shares.expire_all(&self.id));
    }

    fn look<T>(&self, topic: &str, index: i32, look: impl Fn(&SharePartition) -> T) -> Option<T> {
        let state = self.shared.state();
        state.shares.partition(&self.id, (state.topics.get(topic)?.id, index)).map(look)
    }
}

impl fmt::Debug for ShareGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ShareGroup").field(&self.id).finish()
    }
}

/// One acquisition of one offset by a member of a share group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShareDelivery {
    /// The offset.
    pub offset: i64,
    /// The count that the member was given, from 1.
    pub delivery_count: i16,
    /// The member that acquired it.
    pub member_id: String,
    /// That member's client id.
    pub client_id: String,
    /// When it was acquired.
    pub at: Instant,
    /// What has become of it.
    pub state: ShareDeliveryState,
}

/// What has become of a [`ShareDelivery`].
///
/// After `Released`, `Expired` or `SessionClosed` the record is delivered again, unless it has
/// reached `share.delivery.count.limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ShareDeliveryState {
    /// The member still holds the lock.
    Acquired,
    /// The member accepted the record.
    Accepted,
    /// The member released the record.
    Released,
    /// The member rejected the record.
    Rejected,
    /// The member said that the offset holds no record.
    Gap,
    /// The lock ran out, or retention removed the record.
    Expired,
    /// The member closed its share session, or lost the connection that had opened it.
    SessionClosed,
    /// The lock was lost in an election. The record is delivered again with the same count.
    LeaderChanged,
}
