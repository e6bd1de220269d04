use ottla_protocol::group::Subscription;

use crate::{Partitions, TopicPartition};

/// The assignor whose members may carry their generation in its user data.
pub(crate) const COOPERATIVE_STICKY: &str = "cooperative-sticky";

/// One member of a group, as the leader sees it.
///
/// ```
/// use ottla_assignor::{Member, TopicPartition};
///
/// let member = Member::new("billing-1", ["orders", "refunds"])
///     .with_rack("eu-west-1a")
///     .with_owned([TopicPartition::new("orders", 0)], 7);
/// assert!(member.subscribes_to("refunds"));
/// assert_eq!(member.generation(), Some(7));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "Subscription")]
pub struct Member {
    id: String,
    instance_id: Option<String>,
    rack: Option<String>,
    /// Sorted, without repeats.
    topics: Vec<String>,
    owned: Partitions,
    generation: Option<i32>,
    user_data: Option<Vec<u8>>,
}

impl Member {
    /// A member that subscribes to `topics` and owns nothing.
    pub fn new(id: impl Into<String>, topics: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self {
            id: id.into(),
            instance_id: None,
            rack: None,
            topics: sorted_topics(topics),
            owned: Partitions::new(),
            generation: None,
            user_data: None,
        }
    }

    /// A member as a JoinGroup response lists it. `assignor` is the name that the group chose: under
    /// `cooperative-sticky`, older clients send their generation only in the user data.
    pub fn from_subscription(
        id: impl Into<String>,
        instance_id: Option<String>,
        subscription: Subscription,
        assignor: &str,
    ) -> Self {
        let generation = match assignor {
            COOPERATIVE_STICKY => subscription.sticky_generation(),
            _ => Some(subscription.generation_id).filter(|&generation| generation >= 0),
        };
        Self {
            id: id.into(),
            instance_id,
            rack: subscription.rack_id.filter(|rack| !rack.is_empty()),
            topics: sorted(subscription.topics),
            owned: subscription.owned_partitions.into(),
            generation,
            user_data: subscription.user_data.map(Vec::from),
        }
    }

    /// Makes this a static member.
    #[must_use]
    pub fn with_instance_id(mut self, instance_id: impl Into<String>) -> Self {
        self.instance_id = Some(instance_id.into());
        self
    }

    /// Sets the rack. An empty name means none, as it does on the wire.
    #[must_use]
    pub fn with_rack(mut self, rack: impl Into<String>) -> Self {
        self.rack = Some(rack.into()).filter(|rack| !rack.is_empty());
        self
    }

    /// Sets what the member claims to own, and the generation of its last assignment. A negative
    /// generation means none.
    #[must_use]
    pub fn with_owned(
        mut self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        generation: i32,
    ) -> Self {
        self.owned = partitions.into_iter().collect();
        self.generation = (generation >= 0).then_some(generation);
        self
    }

    /// Sets the user data.
    #[must_use]
    pub fn with_user_data(mut self, user_data: impl Into<Vec<u8>>) -> Self {
        self.user_data = Some(user_data.into());
        self
    }

    /// The id that the broker gave the member. It changes when the member restarts.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A static member's `group.instance.id`, which survives restarts.
    #[doc(alias = "groupInstanceId")]
    pub fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }

    /// The member's `client.rack`.
    #[doc(alias = "rackId")]
    pub fn rack(&self) -> Option<&str> {
        self.rack.as_deref()
    }

    /// The subscribed topics, in order. Some may not exist.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.topics.iter().map(String::as_str)
    }

    /// Whether the member may be given partitions of `topic`.
    pub fn subscribes_to(&self, topic: &str) -> bool {
        self.topics.binary_search_by(|own| own.as_str().cmp(topic)).is_ok()
    }

    /// What the member claims to own, which is nothing under the eager protocol.
    ///
    /// A claim may be stale, shared with another member, or for a partition that is gone.
    /// [`hold_back`](crate::hold_back) has the rules that settle it.
    #[doc(alias = "ownedPartitions")]
    pub fn owned(&self) -> &Partitions {
        &self.owned
    }

    /// The generation of the member's last assignment, if it said.
    #[doc(alias = "generationId")]
    pub fn generation(&self) -> Option<i32> {
        self.generation
    }

    /// What the member's [`Assignor::user_data`](crate::Assignor::user_data) returned.
    pub fn user_data(&self) -> Option<&[u8]> {
        self.user_data.as_deref()
    }

    pub(crate) fn topic_list(&self) -> &[String] {
        &self.topics
    }
}

pub(crate) fn sorted_topics(topics: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    sorted(topics.into_iter().map(|topic| topic.as_ref().to_owned()).collect())
}

fn sorted(mut topics: Vec<String>) -> Vec<String> {
    topics.sort_unstable();
    topics.dedup();
    topics
}
