//! Whether a topic and a group may be used. Brokers say which operations they would allow, so
//! nothing has to be read or joined.

use std::time::Duration;

use ottla_client::wire::check_topic;
use ottla_protocol::{
    ErrorCode,
    messages::{
        DescribeGroupsRequest, FindCoordinatorRequest, MetadataRequest, MetadataRequestTopic,
    },
};
use tokio::time::{Instant, sleep};

use super::{reach::Reached, step::Step};

/// The bits of Kafka's `AclOperation`s.
const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;

/// What stands for the operations where a broker does not say, as before Kafka 2.3.
const NOT_SAID: i32 = i32::MIN;

const REACH_BROKERS: &str = "first make every broker reachable";

pub(super) async fn topic(brokers: &mut [Reached], name: &str) -> Step {
    let failed =
        |problem: &dyn std::fmt::Display, advice| Step::failed("topic", name, problem, advice);
    let grant = "grant this user Read on the topic, with `kafka-acls --add --consumer`";
    if let Err(error) = check_topic(name) {
        return failed(&error, "correct the name");
    }
    let Some(broker) = brokers.first_mut() else {
        return failed(&"no broker to ask", REACH_BROKERS);
    };
    let request = MetadataRequest {
        topics: Some(vec![MetadataRequestTopic { name: Some(name.into()), ..Default::default() }]),
        allow_auto_topic_creation: false,
        include_topic_authorized_operations: true,
        ..Default::default()
    };
    let topic = match broker.call(&request).await {
        Ok(mut reply) => reply.topics.pop().unwrap_or_default(),
        Err(error) => return failed(&error, REACH_BROKERS),
    };
    let offline = topic.partitions.iter().filter(|partition| partition.leader_id < 0).count();
    let cluster = "look at the brokers' logs, and at `ottla topics describe`";
    match (topic.error_code, topic.topic_authorized_operations) {
        (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, _) => {
            failed(&"it does not exist", "check the name with `ottla topics`, or create it")
        }
        (code @ ErrorCode::TOPIC_AUTHORIZATION_FAILED, _) => failed(&code, grant),
        (code, _) if !code.is_ok() => failed(&code, cluster),
        _ if offline > 0 => failed(&format!("no leader for {offline} of its partitions"), cluster),
        (_, NOT_SAID) => Step::passed("topic", name, "it exists, and may be described"),
        (_, allowed) if allowed & READ == 0 => {
            let allowed = if allowed & WRITE == 0 { "described" } else { "written" };
            failed(&format!("it may be {allowed}, but not read"), grant)
        }
        (_, allowed) if allowed & WRITE == 0 => {
            Step::passed("topic", name, "it may be read, but not written")
        }
        _ => Step::passed("topic", name, "it may be read and written"),
    }
}

pub(super) async fn group(brokers: &mut [Reached], id: &str, limit: Duration) -> Step {
    let grant = "grant this user Read on the group, with `kafka-acls --add --consumer`";
    let deadline = Instant::now() + limit;
    loop {
        return match ask_coordinator(brokers, id).await {
            // A new cluster makes its topic for offsets when it is first asked for a coordinator.
            Ok((code, _)) if is_passing(code) && Instant::now() < deadline => {
                sleep(Duration::from_millis(200)).await;
                continue;
            }
            Ok((ErrorCode::NONE, NOT_SAID)) => Step::passed("group", id, "it may be described"),
            Ok((ErrorCode::NONE, allowed)) if allowed & READ == 0 => {
                Step::failed("group", id, "it may be described, but not joined", grant)
            }
            Ok((ErrorCode::NONE, _)) => Step::passed("group", id, "it may be joined"),
            Ok((code @ ErrorCode::GROUP_AUTHORIZATION_FAILED, _)) => {
                Step::failed("group", id, code, grant)
            }
            Ok((code, _)) => {
                let advice = "make every broker reachable, and check that there are as many as \
                              `offsets.topic.replication.factor`";
                Step::failed("group", id, code, advice)
            }
            Err(error) => Step::failed("group", id, error, REACH_BROKERS),
        };
    }
}

fn is_passing(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::COORDINATOR_NOT_AVAILABLE
            | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
            | ErrorCode::NOT_COORDINATOR
    )
}

/// The coordinator's code, and the operations that it allows. It answers for any kind of group, and
/// for one that does not exist yet.
async fn ask_coordinator(
    brokers: &mut [Reached],
    id: &str,
) -> Result<(ErrorCode, i32), ottla_client::Error> {
    let ids = vec![id.to_owned()];
    let find = FindCoordinatorRequest {
        key: id.to_owned(),
        coordinator_keys: ids.clone(),
        ..Default::default()
    };
    let describe = DescribeGroupsRequest {
        groups: ids,
        include_authorized_operations: true,
        ..Default::default()
    };
    for broker in brokers {
        let mut found = broker.call(&find).await?;
        let code = found.coordinators.pop().map_or(found.error_code, |it| it.error_code);
        if !code.is_ok() {
            return Ok((code, NOT_SAID));
        }
        let group = broker.call(&describe).await?.groups.pop().unwrap_or_default();
        if group.error_code != ErrorCode::NOT_COORDINATOR {
            return Ok((group.error_code, group.authorized_operations));
        }
    }
    Ok((ErrorCode::NOT_COORDINATOR, NOT_SAID))
}
