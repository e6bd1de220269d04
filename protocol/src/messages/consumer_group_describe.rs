use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api! {
    ConsumerGroupDescribe:
    ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse, throttle_time_ms
}

structures! {
    /// Asks a coordinator about KIP-848 groups.
    pub struct ConsumerGroupDescribeRequest {
        /// The groups.
        group_ids: Vec<String> [0..],
        /// Also asks what the client may do with them.
        include_authorized_operations: bool [0..],
    }

    /// The KIP-848 groups that were asked about.
    pub struct ConsumerGroupDescribeResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [0..],
        /// One entry a group.
        groups: Vec<DescribedConsumerGroup> [0..],
    }

    /// One KIP-848 group.
    pub struct DescribedConsumerGroup {
        /// The outcome: `GROUP_ID_NOT_FOUND` also for a group of another type.
        error_code: ErrorCode [0..],
        /// The broker's words for the error.
        error_message: Option<String> [0..],
        /// The group.
        group_id: String [0..],
        /// `Empty`, `Assigning`, `Reconciling` or `Stable`.
        group_state: String [0..],
        /// Rises when the members or their topics change.
        group_epoch: i32 [0..],
        /// The group epoch for which the target assignment was made.
        assignment_epoch: i32 [0..],
        /// The broker's assignor.
        assignor_name: String [0..],
        /// One entry a member.
        members: Vec<DescribedConsumerGroupMember> [0..],
        /// A bit for each operation that is allowed, if that was asked.
        authorized_operations: i32 [0..] = i32::MIN,
    }

    /// One member of a KIP-848 group.
    pub struct DescribedConsumerGroupMember {
        /// The member's id.
        member_id: String [0..],
        /// A static member's lasting name.
        instance_id: Option<String> [0..],
        /// Where it runs.
        rack_id: Option<String> [0..],
        /// The group epoch that it has caught up with.
        member_epoch: i32 [0..],
        /// The client id that it joined with.
        client_id: String [0..],
        /// The address that it joined from.
        client_host: String [0..],
        /// The topics that it subscribes to by name.
        subscribed_topic_names: Vec<String> [0..],
        /// The expression that it subscribes to.
        subscribed_topic_regex: Option<String> [0..],
        /// What it owns.
        assignment: DescribedAssignment [0..],
        /// What it is to own.
        target_assignment: DescribedAssignment [0..],
        /// 0 if it speaks the classic protocol, 1 if KIP-848, -1 if unknown.
        member_type: i8 [1..] = -1,
    }

    /// The partitions of a member of a KIP-848 group or a share group.
    pub struct DescribedAssignment {
        /// One entry a topic.
        topic_partitions: Vec<DescribedTopicPartitions> [0..],
    }

    /// A member's partitions of one topic.
    pub struct DescribedTopicPartitions {
        /// The topic's id.
        topic_id: TopicId [0..],
        /// The topic's name.
        topic_name: String [0..],
        /// The partitions' numbers.
        partitions: Vec<i32> [0..],
    }
}
