use crate::{
    ErrorCode, TopicId,
    declare::{api, structures},
};

api!(Metadata: MetadataRequest => MetadataResponse, throttle_time_ms);

structures! {
    /// Asks for the brokers, and who leads the partitions of some topics.
    ///
    /// Versions 0 to 6 are opt-in. They lack leader epochs, and before version 4 cannot forbid the
    /// creation of topics.
    pub struct MetadataRequest {
        /// `None` means every topic; an empty list, none. In version 0 an empty list means every topic.
        topics: Option<Vec<MetadataRequestTopic>> [0.., null 1..] = Some(Vec::new()),
        /// Lets a broker that is set up for it create the missing topics.
        allow_auto_topic_creation: bool [4..] = true,
        /// Asks what the client may do to the cluster.
        include_cluster_authorized_operations: bool [8..=10],
        /// Asks what the client may do to each topic.
        include_topic_authorized_operations: bool [8..],
    }

    /// A topic to describe.
    pub struct MetadataRequestTopic {
        /// The topic's id. Brokers look it up only from version 12.
        topic_id: TopicId [10..],
        /// The topic's name; `None` to go by id.
        name: Option<String> [0.., null 10..] = Some(String::new()),
    }

    /// The cluster as one broker sees it.
    pub struct MetadataResponse {
        /// How long to send nothing on this connection.
        throttle_time_ms: i32 [3..],
        /// The brokers that are up.
        brokers: Vec<MetadataResponseBroker> [0..],
        /// The cluster's identity.
        cluster_id: Option<String> [2..],
        /// The broker that takes administrative requests.
        controller_id: i32 [1..] = -1,
        /// One entry a topic.
        topics: Vec<MetadataResponseTopic> [0..],
        /// One bit an allowed operation, if asked for.
        cluster_authorized_operations: i32 [8..=10] = i32::MIN,
        /// The outcome.
        error_code: ErrorCode [13..],
    }

    /// A broker and its address.
    pub struct MetadataResponseBroker {
        /// The broker's id.
        node_id: i32 [0..],
        /// Its host name or address.
        host: String [0..],
        /// Its port.
        port: i32 [0..],
        /// Its rack.
        rack: Option<String> [1..],
    }

    /// A topic and its partitions.
    pub struct MetadataResponseTopic {
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The topic's name; `None` for an id that is unknown.
        name: Option<String> [0.., null 12..] = Some(String::new()),
        /// The topic's id.
        topic_id: TopicId [10..],
        /// Whether Kafka itself keeps the topic.
        is_internal: bool [1..],
        /// One entry a partition, in any order.
        partitions: Vec<MetadataResponsePartition> [0..],
        /// One bit an allowed operation, if asked for.
        topic_authorized_operations: i32 [8..] = i32::MIN,
    }

    /// Where a partition lives.
    pub struct MetadataResponsePartition {
        /// The outcome.
        error_code: ErrorCode [0..],
        /// The partition's number.
        partition_index: i32 [0..],
        /// The broker that leads it, or -1.
        leader_id: i32 [0..],
        /// Rises with each election. Can be stale before version 9.
        leader_epoch: i32 [7..] = -1,
        /// The brokers that hold a copy.
        replica_nodes: Vec<i32> [0..],
        /// Those whose copy is in sync.
        isr_nodes: Vec<i32> [0..],
        /// Those whose copy cannot be reached.
        offline_replicas: Vec<i32> [5..],
    }
}
