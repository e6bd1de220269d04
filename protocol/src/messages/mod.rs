//! The requests that a consumer sends, and their responses.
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

mod api_versions;
mod consumer_group_heartbeat;
mod describe_groups;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_fetch;
mod offset_for_leader_epoch;
mod sasl_authenticate;
mod sasl_handshake;
mod sync_group;

pub use self::{
    api_versions::*, consumer_group_heartbeat::*, describe_groups::*, fetch::*,
    find_coordinator::*, heartbeat::*, join_group::*, leave_group::*, list_offsets::*, metadata::*,
    offset_commit::*, offset_fetch::*, offset_for_leader_epoch::*, sasl_authenticate::*,
    sasl_handshake::*, sync_group::*,
};
