//! The custom assignors, in a live group.

use ottla_consumer::{BoxError, Consumer, ConsumerConfig, Error};

use crate::ordeal::*;

/// Panics if the assignor fails, or makes a plan that is not valid.
async fn program(config: ConsumerConfig, mut shutdown: Shutdown) -> Result<(), BoxError> {
    let mut consumer = Consumer::connect(config).await?;
    consumer.subscribe([TOPIC])?;
    loop {
        let polled = tokio::select! {
            polled = consumer.poll() => polled,
            () = &mut shutdown => return Ok(consumer.close().await?),
        };
        assert!(!matches!(polled, Err(Error::Assignor { .. })), "{polled:?}");
        polled.iter().flatten().for_each(|it| world().finish((it.partition(), it.offset())));
    }
}

/// How many partitions members `a` and `b` come to have.
async fn shares(
    program: impl AsyncFn(ConsumerConfig, Shutdown) -> Result<(), BoxError> + Copy + 'static,
) -> Vec<usize> {
    let _services = ["a", "b"].map(|name| Service::start(name, Protocol::Eager, program));
    traffic(20).await;
    let mut members = world().group().members();
    members.sort_by(|one, other| one.client_id.cmp(&other.client_id));
    members.iter().map(|member| member.assignment.len()).collect()
}

mod failover {
    use super::{BoxError, ConsumerConfig, shares};
    use crate::ordeal::*;

    ottla_recipe::recipe!("../docs/assignors.md", "struct Failover");

    async fn program(config: ConsumerConfig, shutdown: Shutdown) -> Result<(), BoxError> {
        super::program(config.assignors([Failover]), shutdown).await
    }

    #[test]
    fn gives_one_member_everything() {
        main().unwrap();
        play(async { assert_eq!(shares(program).await, [6, 0]) });
    }

    #[test]
    fn comes_through_the_ordeal() {
        play(ordeal(Protocol::Eager, program));
    }
}

mod weighted {
    use super::{BoxError, ConsumerConfig, shares};
    use crate::ordeal::*;

    ottla_recipe::recipe!("../docs/assignors.md", "struct Weighted");

    async fn program(config: ConsumerConfig, shutdown: Shutdown) -> Result<(), BoxError> {
        let capacity = if MEMBER.get() == "b" { 2 } else { 1 };
        super::program(config.assignors([Weighted { capacity }]), shutdown).await
    }

    #[test]
    fn shares_by_capacity() {
        main().unwrap();
        play(async { assert_eq!(shares(program).await, [2, 4]) });
    }

    #[test]
    fn comes_through_the_ordeal() {
        play(ordeal(Protocol::Cooperative, program));
    }
}
