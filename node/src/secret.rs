//! The cluster secret, from which every key that peers and admins use is derived.
//!
//! Each purpose gets its own key, so the admin token reveals neither the secret nor the peers' keys.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::{hkdf, hmac};

use crate::text_file;

/// What the secret is called in a data dir.
pub const SECRET_FILE_NAME: &str = "secret";

/// Anyone who can reach a peer port can test guesses offline, so a short secret is refused.
const FEWEST_CHARACTERS: usize = 32;

const HOW_TO_MAKE_ONE: &str = "a new cluster can use the output of `openssl rand -hex 32`";

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("the secret file {0} does not exist: copy the cluster's there; {HOW_TO_MAKE_ONE}")]
    Missing(PathBuf),
    #[error("cannot read the secret file {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("cannot create the secret file {0}: {1}")]
    Unwritable(PathBuf, io::Error),
    #[error("the secret in {0} has {1} characters and needs {FEWEST_CHARACTERS} or more; {HOW_TO_MAKE_ONE}")]
    TooShort(PathBuf, usize),
}

#[derive(Clone)]
pub struct ClusterSecret(hkdf::Prk);

impl ClusterSecret {
    /// White space is no part of a secret, so it survives being pasted, wrapped or saved with CRLF.
    pub fn load(path: &Path) -> Result<Self, SecretError> {
        let text = text_file::read(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => SecretError::Missing(path.to_owned()),
            _ => SecretError::Unreadable(path.to_owned(), error),
        })?;
        let secret: String = text.split_whitespace().collect();
        match secret.chars().count() {
            short @ ..FEWEST_CHARACTERS => Err(SecretError::TooShort(path.to_owned(), short)),
            _ => Ok(Self::from_text(&secret)),
        }
    }

    /// The caller must hold the lock on the folder, or two processes could each make a secret.
    pub fn load_or_create(path: &Path) -> Result<Self, SecretError> {
        match Self::load(path) {
            Err(SecretError::Missing(_)) => {
                let secret = random_text::<32>();
                text_file::write_private(path, &format!("{secret}\n"))
                    .map_err(|error| SecretError::Unwritable(path.to_owned(), error))?;
                Ok(Self::from_text(&secret))
            }
            loaded => loaded,
        }
    }

    pub(crate) fn from_text(secret: &str) -> Self {
        Self(hkdf::Salt::new(hkdf::HKDF_SHA256, b"roundel cluster secret").extract(secret.as_bytes()))
    }

    /// The key for one `purpose`. Purposes are part of the peer protocol: changing one splits a cluster.
    pub(crate) fn derive(&self, purpose: &str) -> [u8; 32] {
        let mut key = [0; 32];
        let filled = self.0.expand(&[purpose.as_bytes()], hkdf::HKDF_SHA256).and_then(|output| output.fill(&mut key));
        filled.expect("32 bytes is the hash's own length");
        key
    }

    pub fn admin_token(&self) -> AdminToken {
        AdminToken(URL_SAFE_NO_PAD.encode(self.derive("admin token")))
    }
}

/// `BYTES` random bytes, in characters that need no quoting in a shell, a URL or a config file.
pub(crate) fn random_text<const BYTES: usize>() -> String {
    URL_SAFE_NO_PAD.encode(rand::random::<[u8; BYTES]>())
}

/// Proves to the admin port that the caller holds the cluster secret.
#[derive(Clone)]
pub struct AdminToken(String);

impl AdminToken {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// How long this takes says nothing about how much of `offered` was right.
    pub fn matches(&self, offered: &[u8]) -> bool {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes());
        hmac::verify(&key, offered, hmac::sign(&key, self.0.as_bytes()).as_ref()).is_ok()
    }
}

impl fmt::Debug for AdminToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AdminToken(..)")
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const SECRET: &str = "0123456789abcdef0123456789abcdef";

    fn token_of(contents: impl AsRef<[u8]>) -> Result<String, SecretError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, contents).unwrap();
        Ok(ClusterSecret::load(file.path())?.admin_token().0)
    }

    #[test]
    fn a_secret_is_the_same_however_it_was_saved() {
        let (start, end) = SECRET.split_at(20);
        for saved in [format!("{SECRET}\n"), format!("\u{feff}{SECRET}\r\n"), format!(" {start}\r\n{end}\r\n\r\n")] {
            assert_eq!(token_of(saved).unwrap(), token_of(SECRET).unwrap());
        }
    }

    #[test]
    fn a_short_or_unreadable_secret_is_refused_without_being_shown() {
        let short = token_of(format!("{}\r\n", &SECRET[1..])).unwrap_err().to_string();
        assert!(short.contains("has 31 characters") && !short.contains("abcdef"), "{short}");
        let utf16: Vec<u8> = SECRET.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(token_of(utf16).unwrap_err().to_string().contains("save it as UTF-8"));
    }

    #[test]
    fn a_secret_is_made_once_and_kept_private() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(SECRET_FILE_NAME);
        let token = ClusterSecret::load_or_create(&path).unwrap().admin_token();
        let again = ClusterSecret::load_or_create(&path).unwrap().admin_token();
        assert!(token.matches(again.expose().as_bytes()));
        assert!(!token.matches(ClusterSecret::from_text(SECRET).admin_token().expose().as_bytes()));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
