//! Small text files that people edit: the config, the users, the secret and certificates.
//!
//! A byte order mark is dropped. Line ends are left to the parsers, which all take CRLF.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

/// Keeps a wrong path, such as a device or a data file, from filling memory.
const LARGEST: u64 = 4 << 20;

pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is larger than 4 MiB; check the path"));
    }
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text; save it as UTF-8")),
    }
}

/// Replaces the file in one step, so that no reader or crash finds half of it. A new file is
/// private to its owner. An existing one keeps its owner and mode, so that a node can still read it.
pub fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let mut draft = path.clone().into_os_string();
    draft.push(format!(".{:08x}.new", rand::random::<u32>()));
    let draft = PathBuf::from(draft);

    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let mut fill = || {
        if let Ok(old) = fs::metadata(&path) {
            fchown(&file, Some(old.uid()), Some(old.gid()))?;
            file.set_permissions(old.permissions())?;
        }
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, &path)
    };
    fill().inspect_err(|_| drop(fs::remove_file(&draft)))?;
    File::open(folder_of(&path))?.sync_all()
}

/// The folder that holds `path`, which for a bare name is the current one.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
