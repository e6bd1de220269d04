//! Who a member is in its group.

/// How the group knows this member, for a transactional producer to commit offsets in its name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "ConsumerGroupMetadata")]
pub struct GroupMetadata {
    group_id: String,
    member_id: String,
    generation: i32,
    instance_id: Option<String>,
}

impl GroupMetadata {
    /// For a member that another library runs. A consumer of ottla's gives its own.
    ///
    /// A reader that assigns its own partitions has an empty `member_id` and a `generation` of -1.
    pub fn new(
        group_id: impl Into<String>,
        member_id: impl Into<String>,
        generation: i32,
        instance_id: Option<String>,
    ) -> Self {
        Self { group_id: group_id.into(), member_id: member_id.into(), generation, instance_id }
    }

    /// The `group.id`.
    pub fn group_id(&self) -> &str {
        &self.group_id
    }

    /// The member's id, which is empty for a consumer that assigns its own partitions.
    pub fn member_id(&self) -> &str {
        &self.member_id
    }

    /// The generation or member epoch, which is -1 for a consumer that assigns its own partitions.
    #[doc(alias = "generationId", alias = "member_epoch")]
    pub fn generation(&self) -> i32 {
        self.generation
    }

    /// The `group.instance.id` of a static member.
    pub fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }
}
