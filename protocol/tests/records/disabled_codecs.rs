use ottla_protocol::records::{BatchErrorKind, BuildError, Compression};

use crate::support::*;

#[test]
fn disabled_codec_gives_an_error_that_names_the_feature() {
    for (id, codec) in Compression::ALL.iter().enumerate().filter(|(_, c)| !CODECS.contains(c)) {
        let mut log = log([batch(0..2)]);
        log[22] = id as u8;
        let read = read(&reseal(log), 0);
        assert_eq!(read.error().kind(), BatchErrorKind::CodecDisabled);
        assert!(read.error().to_string().contains(&format!("lacks the `{codec}` feature")));
        assert_eq!(batch(0..2).compression(*codec).build(), Err(BuildError::CodecDisabled(*codec)));
    }
}
