//! What the group's coordinator stores for a partition.

use crate::CommitOffset;

#[derive(Debug, Default)]
pub(crate) struct Stored {
    /// `None` if there is no commit, or if a commit got no clear answer.
    offset: Option<CommitOffset>,
    /// The application's last commit, if that had metadata of its own.
    annotated: Option<CommitOffset>,
}

impl Stored {
    pub(crate) fn offset(&self) -> Option<&CommitOffset> {
        self.offset.as_ref()
    }

    pub(crate) fn annotated(&self) -> Option<&CommitOffset> {
        self.annotated.as_ref()
    }

    /// The coordinator has said that it stores `offset`.
    pub(crate) fn confirm(&mut self, offset: CommitOffset) {
        self.offset = Some(offset);
    }

    /// A commit of `attempted` failed, and may have arrived all the same.
    pub(crate) fn doubt(&mut self, attempted: &CommitOffset) {
        self.offset.take_if(|stored| stored != attempted);
    }

    /// The application commits `offset` itself. Auto-commit keeps its metadata until the offset moves.
    pub(crate) fn annotate(&mut self, offset: &CommitOffset) {
        self.annotated = (!offset.metadata().is_empty()).then(|| offset.clone());
    }

    /// The coordinator refused `offset`, so auto-commit must not send its metadata again.
    pub(crate) fn forget_annotation(&mut self, offset: &CommitOffset) {
        self.annotated.take_if(|own| own == offset);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_commit_leaves_the_offset_unknown_unless_it_would_not_have_changed_it() {
        let mut stored = Stored::default();
        stored.confirm(CommitOffset::new(5));
        stored.doubt(&CommitOffset::new(5));
        assert_eq!(stored.offset(), Some(&CommitOffset::new(5)));
        stored.doubt(&CommitOffset::new(6));
        assert_eq!(stored.offset(), None);
    }
}
