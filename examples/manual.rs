//! Makes every Rust block in the README and the manual a test.

macro_rules! pages {
    ($($name:ident = $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!($path)]
        mod $name {}
    )*};
}

pages! {
    readme = "../README.md",
    consumer_readme = "../consumer/README.md",
    architecture = "../docs/architecture.md",
    assignors = "../docs/assignors.md",
    cli = "../docs/cli.md",
    commits = "../docs/commits.md",
    configuration = "../docs/configuration.md",
    guarantees = "../docs/guarantees.md",
    migrating = "../docs/migrating.md",
    operations = "../docs/operations.md",
    performance = "../docs/performance.md",
    pipelines = "../docs/pipelines.md",
    processing = "../docs/processing.md",
    producing = "../docs/producing.md",
    rebalancing = "../docs/rebalancing.md",
    security = "../docs/security.md",
    share_groups = "../docs/share-groups.md",
    testing = "../docs/testing.md",
}
