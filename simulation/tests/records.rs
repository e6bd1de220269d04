//! How a run tells its records apart.

/// A record's value starts with its id.
pub(crate) fn id_of(value: Option<&[u8]>) -> u64 {
    value.and_then(<[u8]>::first_chunk).map_or(u64::MAX, |id| u64::from_be_bytes(*id))
}
