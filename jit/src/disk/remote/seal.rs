//! An entry as a fleet stores it.
//!
//! ```text
//! luffer-remote 1
//! 9b07…              the keyed BLAKE3 hash of the entry's id and of the rest
//! luffer-cache 1     the entry
//! ```

use luffer_hlo::{Result, invalid};

use crate::disk::Fault;

const MAGIC: &[u8] = b"luffer-remote 1\n";
const TAG_DIGITS: usize = 2 * blake3::OUT_LEN;
pub const OVERHEAD: usize = MAGIC.len() + TAG_DIGITS + 1;

pub struct FleetKey([u8; blake3::KEY_LEN]);

impl FleetKey {
    pub fn parse(digits: &str) -> Result<Self> {
        // The message must not repeat what may nearly be the key.
        let key = blake3::Hash::from_hex(digits.trim())
            .map_err(|_| invalid!("expected 64 hexadecimal digits as the cache's key (LUFFER_CACHE_KEY)"))?;
        Ok(Self(blake3::derive_key("luffer remote cache 1", key.as_bytes())))
    }

    /// Ids have one length, so no other id and entry make the same message.
    fn tag(&self, id: &str, entry: &[u8]) -> blake3::Hash {
        blake3::Hasher::new_keyed(&self.0).update(id.as_bytes()).update(entry).finalize()
    }

    pub fn seal(&self, id: &str, entry: &[u8]) -> Vec<u8> {
        [MAGIC, self.tag(id, entry).to_hex().as_bytes(), b"\n", entry].concat()
    }

    /// The entry, if a holder of this key stored it under this id. Hashes compare in constant time.
    pub fn open(&self, id: &str, object: &[u8]) -> Result<Vec<u8>, Fault> {
        let authentic = || {
            let (tag, rest) = object.strip_prefix(MAGIC)?.split_at_checked(TAG_DIGITS)?;
            let entry = rest.strip_prefix(b"\n")?;
            (blake3::Hash::from_hex(tag).ok()? == self.tag(id, entry)).then(|| entry.to_vec())
        };
        authentic().ok_or_else(|| Fault::damaged("it was changed, or stored with another key"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_id_and_bytes_open() {
        let [key, other] = ["1", "2"].map(|digit| FleetKey::parse(&digit.repeat(64)).unwrap());
        let object = key.seal("a", b"code");
        assert_eq!(key.open("a", &object).unwrap(), b"code");
        assert!(other.open("a", &object).is_err() && key.open("b", &object).is_err());
        for at in 0..object.len() {
            let mut changed = object.clone();
            changed[at] ^= 1;
            assert!(key.open("a", &changed).is_err() && key.open("a", &object[..at]).is_err());
        }
    }
}
