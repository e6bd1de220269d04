//! Rewrites ASN.1 from BER, which may leave lengths open and split strings, into DER.

pub(super) const OCTET_STRING: u8 = 0x04;
pub(super) const SEQUENCE: u8 = 0x30;
const CONSTRUCTED: u8 = 0x20;
/// A store nests about ten deep. The limit keeps a damaged one from using up the stack.
const DEEPEST: usize = 32;

#[derive(Clone)]
pub(super) enum Value {
    Primitive(u8, Vec<u8>),
    Constructed(u8, Vec<Value>),
}

impl Value {
    /// Reads the value that `bytes` start with.
    pub(super) fn parse(mut bytes: &[u8]) -> Option<Self> {
        Self::take(&mut bytes, DEEPEST)
    }

    fn take(input: &mut &[u8], depth: usize) -> Option<Self> {
        let &[tag, first] = input.split_off(..2)? else { return None };
        let depth = depth.checked_sub(1)?;
        let length = match first {
            ..0x80 => Some(first.into()),
            0x80 => None,
            0x81..=0x84 => {
                let digits = input.split_off(..usize::from(first & 0x7f))?;
                Some(digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)))
            }
            _ => return None,
        };
        if tag & CONSTRUCTED == 0 {
            return Some(Self::Primitive(tag, input.split_off(..length?)?.to_vec()));
        }
        let mut parts = Vec::new();
        if let Some(length) = length {
            let mut contents = input.split_off(..length)?;
            while !contents.is_empty() {
                parts.push(Self::take(&mut contents, depth)?);
            }
        } else {
            while !input.starts_with(&[0, 0]) {
                parts.push(Self::take(input, depth)?);
            }
            input.split_off(..2)?;
        }
        let value = Self::Constructed(tag, parts);
        let is_split_string = tag == OCTET_STRING | CONSTRUCTED;
        Some(if is_split_string { Self::Primitive(OCTET_STRING, value.octets()) } else { value })
    }

    pub(super) fn parts(&self) -> &[Self] {
        match self {
            Self::Primitive(..) => &[],
            Self::Constructed(_, parts) => parts,
        }
    }

    /// The contents of a string, however it is split or tagged.
    pub(super) fn octets(&self) -> Vec<u8> {
        match self {
            Self::Primitive(_, contents) => contents.clone(),
            Self::Constructed(_, parts) => parts.iter().flat_map(Self::octets).collect(),
        }
    }

    pub(super) fn to_der(&self) -> Vec<u8> {
        let (tag, contents) = match self {
            Self::Primitive(tag, contents) => (*tag, contents.clone()),
            Self::Constructed(tag, parts) => (*tag, parts.iter().flat_map(Self::to_der).collect()),
        };
        let digits = contents.len().to_be_bytes();
        let digits = &digits[contents.len().leading_zeros() as usize / 8..];
        let length = match contents.len() {
            short @ ..0x80 => vec![short as u8],
            _ => [&[0x80 | digits.len() as u8], digits].concat(),
        };
        [vec![tag], length, contents].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BER: &[u8] = &[0x30, 0x80, 0x24, 0x80, 4, 1, 7, 4, 0x81, 2, 8, 9, 0, 0, 5, 0, 0, 0];

    #[test]
    fn open_lengths_are_closed_and_strings_joined() {
        assert_eq!(Value::parse(BER).unwrap().to_der(), [0x30, 7, 4, 3, 7, 8, 9, 5, 0]);
        let long = Value::Primitive(OCTET_STRING, vec![0; 256]).to_der();
        assert_eq!(long[..4], [4, 0x82, 1, 0]);
    }

    #[test]
    fn cut_or_bottomless_input_is_refused() {
        assert!((0..BER.len()).all(|length| Value::parse(&BER[..length]).is_none()));
        assert!(Value::parse(&[0x30, 0x80].repeat(1 << 20)).is_none());
    }
}
