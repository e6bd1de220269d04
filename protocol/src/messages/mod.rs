//! The requests that consumers, producers and their operators send, and their responses.
//!
//! Fields have Kafka's names and defaults. **Build messages with `..Default::default()`** and
//! match them with `..`: newer Kafka versions add fields, so a hidden one makes the compiler insist.
//!
//! ```compile_fail,E0063
//! ottla_protocol::messages::SaslHandshakeRequest { mechanism: "PLAIN".into() };
//! ```
//!
//! One type covers all versions of a message. Encoding leaves out, without complaint, the fields
//! that the version lacks, so where a version replaced one field by another (names by ids, one key
//! by a list) you can fill in both. Where a missing field would change the meaning, as with
//! `group_instance_id`, check the negotiated version first.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_share_group_offsets;
mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_share_group_offsets;
mod delete_topics;
mod describe_configs;
mod describe_groups;
mod describe_share_group_offsets;
mod end_txn;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod sasl_authenticate;
mod sasl_handshake;
mod share_acknowledge;
mod share_fetch;
mod share_group_describe;
mod share_group_heartbeat;
mod sync_group;
mod txn_offset_commit;

pub use self::{
    add_offsets_to_txn::*, add_partitions_to_txn::*, alter_share_group_offsets::*, api_versions::*,
    consumer_group_describe::*, consumer_group_heartbeat::*, create_partitions::*,
    create_topics::*, delete_groups::*, delete_share_group_offsets::*, delete_topics::*,
    describe_configs::*, describe_groups::*, describe_share_group_offsets::*, end_txn::*, fetch::*,
    find_coordinator::*, heartbeat::*, incremental_alter_configs::*, init_producer_id::*,
    join_group::*, leave_group::*, list_groups::*, list_offsets::*, metadata::*, offset_commit::*,
    offset_delete::*, offset_fetch::*, offset_for_leader_epoch::*, produce::*,
    sasl_authenticate::*, sasl_handshake::*, share_acknowledge::*, share_fetch::*,
    share_group_describe::*, share_group_heartbeat::*, sync_group::*, txn_offset_commit::*,
};
