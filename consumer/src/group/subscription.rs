//! What the application asked to read.

use std::collections::BTreeSet;

use ottla_client::metadata::{Cluster, Topic, Wanted};
use regex::Regex;
use tokio::time::Instant;

use crate::{
    error::{Error, Failure, Faults, Source},
    partitions::PartitionTable,
    state::log,
    wire::check_topic,
};

#[derive(Clone, Debug)]
pub(crate) enum Subscription {
    None,
    /// The application names partitions itself, and joins no group.
    Manual,
    Topics(BTreeSet<String>),
    Pattern {
        /// As the application wrote it.
        source: String,
        whole_name: Regex,
        /// `None` until the cluster's topics have been listed.
        matched: Option<BTreeSet<String>>,
    },
}

impl Subscription {
    pub(crate) fn names(topics: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        let checked = |topic: &str| check_topic(topic).map(|()| topic.to_owned());
        topics
            .into_iter()
            .map(|topic| checked(topic.as_ref()))
            .collect::<Result<_, _>>()
            .map(Self::Topics)
    }

    pub(crate) fn pattern(source: &str) -> Result<Self, Error> {
        // Checked bare first: inside the group, a stray `)` could pair up and escape the anchors.
        let whole_name = Regex::new(source)
            .and_then(|_| Regex::new(&format!("^(?:{source})$")))
            .map_err(|error| Error::usage(format!("bad topic pattern: {error}")))?;
        Ok(Self::Pattern { source: source.to_owned(), whole_name, matched: None })
    }

    pub(crate) fn topics(&self) -> Option<&BTreeSet<String>> {
        match self {
            Self::None | Self::Manual => None,
            Self::Topics(topics) => Some(topics),
            Self::Pattern { matched, .. } => matched.as_ref(),
        }
    }

    pub(crate) fn needs_group(&self) -> bool {
        match self {
            Self::None | Self::Manual => false,
            Self::Topics(topics) => !topics.is_empty(),
            Self::Pattern { source, .. } => !source.is_empty(),
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Topics(a), Self::Topics(b)) => a == b,
            (Self::Pattern { source: a, .. }, Self::Pattern { source: b, .. }) => a == b,
            _ => false,
        }
    }
}

/// The present subscription. It can be read as a [`Subscription`].
#[derive(Debug)]
pub(crate) struct Subscriptions {
    current: Subscription,
    /// Rises when the topics that the group should know of change.
    version: u64,
    exclude_internal_topics: bool,
}

impl std::ops::Deref for Subscriptions {
    type Target = Subscription;

    fn deref(&self) -> &Subscription {
        &self.current
    }
}

impl Subscriptions {
    pub(crate) fn new(exclude_internal_topics: bool) -> Self {
        Self { current: Subscription::None, version: 0, exclude_internal_topics }
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// Returns whether that changes anything.
    pub(crate) fn replace(&mut self, next: Subscription) -> bool {
        let changes = !self.current.is_same(&next);
        if changes {
            self.current = next;
            self.version += 1;
        }
        changes
    }

    pub(crate) fn is_none(&self) -> bool {
        matches!(self.current, Subscription::None)
    }

    pub(crate) fn is_manual(&self) -> bool {
        matches!(self.current, Subscription::Manual)
    }

    /// Whether the group may give this member partitions of `topic`.
    pub(crate) fn covers(&self, topic: &str, cluster: &Cluster) -> bool {
        match &self.current {
            Subscription::None | Subscription::Manual => false,
            Subscription::Topics(topics) => topics.contains(topic),
            Subscription::Pattern { whole_name, .. } => {
                let is_internal = cluster.topic(topic).is_some_and(Topic::is_internal);
                whole_name.is_match(topic) && !(is_internal && self.exclude_internal_topics)
            }
        }
    }

    /// Whether `topic` is named, matched at present, or assigned by hand.
    pub(crate) fn follows(&self, topic: &str, table: &PartitionTable) -> bool {
        match self.topics() {
            Some(topics) => topics.contains(topic),
            None => self.is_manual() && table.has_topic(topic),
        }
    }

    /// What a metadata request must ask for, given the topics of the partitions that are owned.
    pub(crate) fn wanted<'a>(&self, owned: impl Iterator<Item = &'a str>) -> Wanted {
        let mut wanted = Wanted::default();
        match &self.current {
            Subscription::Topics(topics) => wanted.names.clone_from(topics),
            Subscription::Pattern { .. } => wanted.all = true,
            Subscription::None | Subscription::Manual => {}
        }
        for topic in owned {
            if !wanted.names.contains(topic) {
                wanted.names.insert(topic.to_owned());
            }
        }
        wanted
    }

    /// Follows topics that have come and gone, after a listing of all of them.
    pub(crate) fn match_pattern(&mut self, cluster: &Cluster) {
        let topics: BTreeSet<_> = (cluster.topics().iter())
            .filter(|(name, topic)| !topic.partitions().is_empty() && self.covers(name, cluster))
            .map(|(name, _)| name.to_string())
            .collect();
        if let Subscription::Pattern { matched, .. } = &mut self.current
            && matched.as_ref() != Some(&topics)
        {
            *matched = Some(topics.clone());
            self.version += 1;
            log(move || tracing::info!(?topics, "the pattern matches other topics now"));
        }
    }

    /// Raises or withdraws the fault of each topic that concerns the application.
    pub(crate) fn report_topics(
        &self,
        cluster: &Cluster,
        table: &PartitionTable,
        faults: &mut Faults,
        now: Instant,
    ) {
        let is_pattern = matches!(self.current, Subscription::Pattern { .. });
        for (name, topic) in cluster.topics() {
            let failure = topic.failure(name).map(ottla_client::Failure::convert);
            // A pattern does not ask for any one topic, so only those that are read can be at fault.
            let concerns = match failure {
                Some(_) if is_pattern => table.has_topic(name),
                _ => self.follows(name, table),
            };
            let source = || Source::Topic(name.clone());
            match failure {
                _ if !concerns => {}
                None => faults.withdraw(&source()),
                // A pattern's topics come and go, and the group soon takes this one away.
                Some(Failure::Persistent(gone @ Error::UnknownTopic { .. })) if is_pattern => {
                    faults.raise(source(), Failure::Retriable(gone), now);
                }
                Some(failure) => faults.raise(source(), failure, now),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_must_match_the_whole_name() {
        let mut subscriptions = Subscriptions::new(true);
        subscriptions.replace(Subscription::pattern("a|b.").unwrap());
        let covered =
            ["a", "ab", "bc", "bcd"].map(|it| subscriptions.covers(it, &Cluster::default()));
        assert_eq!(covered, [true, false, true, false]);
        assert!(Subscription::pattern("a)|(b").is_err());
    }

    #[test]
    fn subscribing_to_the_same_topics_again_changes_nothing() {
        let mut subscriptions = Subscriptions::new(true);
        assert!(subscriptions.replace(Subscription::names(["a", "b"]).unwrap()));
        assert!(!subscriptions.replace(Subscription::names(["b", "a"]).unwrap()));
        assert_eq!(subscriptions.version(), 1);
    }
}
