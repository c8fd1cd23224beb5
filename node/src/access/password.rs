//! Salted, slow password hashes, written `pbkdf2-sha256$ITERATIONS$SALT$HASH`.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};

use super::AccountError;

const SCHEME: &str = "pbkdf2-sha256";
const ITERATIONS: NonZeroU32 = NonZeroU32::new(600_000).unwrap();
/// More than this would hold up every other first login for seconds.
const MOST_ITERATIONS: u32 = 10_000_000;

#[derive(Clone, PartialEq, Eq)]
pub struct PasswordHash {
    iterations: NonZeroU32,
    salt: [u8; 16],
    hash: [u8; 32],
}

impl PasswordHash {
    /// The hash of no known password.
    pub(super) const UNMATCHED: Self = Self { iterations: ITERATIONS, salt: [0; 16], hash: [0; 32] };

    /// Takes about a tenth of a second, on purpose.
    pub fn new(password: &[u8]) -> Self {
        let mut hashed = Self { iterations: ITERATIONS, salt: rand::random(), hash: [0; 32] };
        pbkdf2::derive(PBKDF2_HMAC_SHA256, hashed.iterations, &hashed.salt, password, &mut hashed.hash);
        hashed
    }

    pub(super) fn verify(&self, password: &[u8]) -> bool {
        pbkdf2::verify(PBKDF2_HMAC_SHA256, self.iterations, &self.salt, password, &self.hash).is_ok()
    }
}

impl FromStr for PasswordHash {
    type Err = AccountError;

    fn from_str(text: &str) -> Result<Self, AccountError> {
        let parse = || {
            let [SCHEME, iterations, salt, hash] = text.split('$').collect::<Vec<_>>()[..] else { return None };
            Some(Self {
                iterations: iterations.parse().ok().filter(|count: &NonZeroU32| count.get() <= MOST_ITERATIONS)?,
                salt: STANDARD_NO_PAD.decode(salt).ok()?.try_into().ok()?,
                hash: STANDARD_NO_PAD.decode(hash).ok()?.try_into().ok()?,
            })
        };
        parse().ok_or(AccountError::Hash)
    }
}

impl fmt::Display for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (salt, hash) = (STANDARD_NO_PAD.encode(self.salt), STANDARD_NO_PAD.encode(self.hash));
        write!(f, "{SCHEME}${}${salt}${hash}", self.iterations)
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordHash(..)")
    }
}
