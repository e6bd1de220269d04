//! What a member leaves behind when it ends badly.

use ottla_consumer::Processor;
use tokio::{sync::watch, time::sleep};

use super::*;

pub(super) async fn quiet_partitions_commit_outlives_its_member(stage: &Stage<'_>) -> Result<()> {
    let partition = &stage.partition(0);
    stage.write(partition, 10).await?;
    let mut killed = stage.member(stage.earliest()).await?;
    read_to(&mut killed, &[(partition, 10)]).await?;
    killed.commit().await?;
    idle(&mut killed, RETENTION + secs(3)).await?;
    drop(killed);

    stage.write(partition, 5).await?;
    let is_empty =
        || async { anyhow::Ok(stage.admin.describe_group(&stage.topic).await?.members.is_empty()) };
    // A group that expires with its offsets cannot be described.
    let is_over = || async { Ok(stage.committed().await?.is_none() || is_empty().await?) };
    eventually("the session to end", is_over).await?;
    // The broker looks for expired offsets each second.
    sleep(secs(3)).await;
    let read = read_to(&mut stage.member(stage.config()).await?, &[(partition, 15)]).await?;
    ensure!(read.len() == 5, "its successor read {} of 5", read.len());
    Ok(())
}

/// A member of a topic with 300 records, which commits only as it ends.
async fn member_behind(stage: &Stage<'_>, network: &Network) -> Result<Consumer> {
    stage.write(&stage.partition(0), 300).await?;
    stage.member(network.carry(stage.earliest().auto_commit_interval(secs(3000)))).await
}

async fn ensure_named(stage: &Stage<'_>, outcome: Result<(), Error>) -> Result<()> {
    ensure!(stage.committed().await?.is_none(), "something was committed");
    let error = match &outcome {
        Err(Error::Timeout { cause: Some(cause), .. }) => cause.downcast_ref(),
        outcome => outcome.as_ref().err(),
    };
    let is_named = matches!(error, Some(Error::Commit { failures, .. })
        if failures.keys().eq([&stage.partition(0)]));
    ensure!(is_named, "it ended with {outcome:?}");
    Ok(())
}

pub(super) async fn close_in_an_outage_names_what_is_not_committed(
    stage: &Stage<'_>,
) -> Result<()> {
    let network = Network::new(stage.kafka).await?;
    let mut consumer = member_behind(stage, &network).await?;
    read_to(&mut consumer, &[(&stage.partition(0), 300)]).await?;
    network.set(ProxyMode::Closed);
    idle(&mut consumer, secs(20)).await?;
    ensure_named(stage, consumer.close().await).await
}

pub(super) async fn processor_in_an_outage_names_what_is_not_committed(
    stage: &Stage<'_>,
) -> Result<()> {
    let network = Network::new(stage.kafka).await?;
    let (counter, mut handled) = watch::channel(0);
    let processor = Processor::new(move |_, _| {
        counter.send_modify(|count| *count += 1);
        async { Ok(()) }
    });
    let shutdown = async {
        drop(handled.wait_for(|count| *count == 300).await);
        network.set(ProxyMode::Closed);
        sleep(secs(20)).await;
    };
    let run = processor.run(member_behind(stage, &network).await?, shutdown);
    ensure_named(stage, within("the processor to stop", run).await?).await
}
