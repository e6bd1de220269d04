//! The value of `partition.assignment.strategy`.

use std::{ops::Deref, sync::Arc};

use ottla_assignor::{Assignor, CooperativeStickyAssignor, RangeAssignor, RoundRobinAssignor};
use ottla_client::config::{
    foreign::Adjusted,
    value::{Value, expected, join, list},
};

pub(super) const ASSIGNORS: &str = "partition.assignment.strategy";

/// Most preferred first.
#[derive(Clone)]
pub(crate) struct Assignors {
    list: Vec<Arc<dyn Assignor>>,
    /// The list comes from [`add`](Self::add), and not from the default or from text.
    is_typed: bool,
    /// Whether any is eager. Noted at connect, so that no assignor is asked under the lock.
    pub(super) any_eager: bool,
}

impl Assignors {
    pub(super) fn none() -> Self {
        Self { list: Vec::new(), is_typed: true, any_eager: false }
    }

    pub(super) fn add(&mut self, assignor: impl Assignor) {
        if !self.is_typed {
            *self = Self::none();
        }
        self.list.push(Arc::new(assignor));
    }
}

impl Default for Assignors {
    fn default() -> Self {
        let list = vec![Arc::new(RangeAssignor) as _, Arc::new(CooperativeStickyAssignor) as _];
        Self { list, is_typed: false, any_eager: false }
    }
}

impl Deref for Assignors {
    type Target = [Arc<dyn Assignor>];

    fn deref(&self) -> &Self::Target {
        &self.list
    }
}

impl Value for Assignors {
    type Given = Self;

    fn accept(given: Self, _: usize) -> Result<Self, String> {
        Ok(given)
    }

    fn parse(text: &str, _: usize) -> Result<Self, String> {
        Ok(Self { list: parse(text)?, is_typed: false, any_eager: false })
    }

    fn show(&self) -> Option<String> {
        join(self.iter().map(|assignor| assignor.name()))
    }
}

/// Reads librdkafka's names and Java's classes.
fn parse(text: &str) -> Result<Vec<Arc<dyn Assignor>>, String> {
    const ALLOWED: &str = "range, roundrobin, cooperative-sticky or their Java classes \
                           (give any other to `ConsumerConfig::assignor`)";
    let one = |name: &str| -> Result<Arc<dyn Assignor>, String> {
        let class = name.strip_prefix("org.apache.kafka.clients.consumer.").unwrap_or(name);
        let plain = class.to_ascii_lowercase().replace(['-', '_'], "");
        match plain.strip_suffix("assignor").unwrap_or(&plain) {
            "range" => Ok(Arc::new(RangeAssignor)),
            "roundrobin" => Ok(Arc::new(RoundRobinAssignor)),
            "cooperativesticky" => Ok(Arc::new(CooperativeStickyAssignor)),
            _ => Err(expected(ALLOWED, name)),
        }
    };
    let assignors = list(text).map(one).collect::<Result<Vec<_>, _>>()?;
    if assignors.is_empty() { Err(expected(ALLOWED, text)) } else { Ok(assignors) }
}

/// Java's `StickyAssignor` is not built in. A group that has no other assignor in common with this
/// member refuses it, and says so.
pub(super) fn without_eager_sticky(text: &str) -> Option<Adjusted> {
    const WHY: &str = "leaving out StickyAssignor, which cooperative-sticky has replaced";
    let is_sticky = |name: &&str| *name == "org.apache.kafka.clients.consumer.StickyAssignor";
    list(text).find(is_sticky)?;
    Some(Adjusted { value: join(list(text).filter(|name| !is_sticky(name))), why: WHY })
}
