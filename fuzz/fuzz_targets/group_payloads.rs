//! Whatever another member sends as its subscription or assignment decodes or is refused, and
//! writing it again loses nothing.

#![no_main]

use bytes::Bytes;
use ottla_protocol::group::{Assignment, Subscription};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let bytes = Bytes::copy_from_slice(data);

    match Subscription::decode(&bytes) {
        Ok(mut subscription) => {
            assert!(subscription.sticky_generation().is_none_or(|generation| generation >= 0));
            let again = Subscription::decode(&subscription.encode().unwrap()).unwrap();
            subscription.topics.sort();
            subscription.owned_partitions.sort();
            assert_eq!(again, subscription);
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }

    match Assignment::decode(&bytes) {
        Ok(mut assignment) => {
            let again = Assignment::decode(&assignment.encode().unwrap()).unwrap();
            assignment.partitions.sort();
            assert_eq!(again, assignment);
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
