//! Logins, rights and reloads, from files on disk.

use std::fs;
use std::sync::LazyLock;

use tempfile::NamedTempFile;

use super::*;

static HASH: LazyLock<PasswordHash> = LazyLock::new(|| PasswordHash::new(b"open sesame"));

/// A file in which `HASH` stands for the hash of "open sesame".
fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    rewrite(&file, text);
    file
}

fn rewrite(file: &NamedTempFile, text: &str) {
    fs::write(file, text.replace("HASH", &HASH.to_string())).unwrap();
}

fn open(users: &NamedTempFile) -> Result<Access, AccessError> {
    Access::open(AccessFiles { users: Some(users.path().to_owned()), tls: None })
}

async fn login(access: &Access, name: &str) -> Option<Arc<User>> {
    access.login(name.as_bytes(), b"open sesame", "test").await
}

#[tokio::test(start_paused = true)]
async fn only_the_right_password_logs_in_before_and_after_it_is_remembered() {
    let access = open(&file("\u{feff}# The shop\r\nshop  Write\tHASH cart: # since May\r\n\r\n")).unwrap();
    for _ in 0..2 {
        for wrong in [&b"open barley"[..], b"open sesame\0"] {
            assert!(access.login(b"shop", wrong, "test").await.is_none());
        }
        assert!(login(&access, "nobody").await.is_none());
        assert_eq!(login(&access, "shop").await.unwrap().prefix(), b"cart:");
    }
}

#[tokio::test(start_paused = true)]
async fn the_admin_token_logs_in_as_the_operator() {
    let token = crate::secret::ClusterSecret::from_text("one").admin_token();
    let access = open(&file("ash read HASH")).unwrap().with_operator(&token);
    assert!(login(&access, OPERATOR).await.is_none());
    let operator = access.login(OPERATOR.as_bytes(), token.expose().as_bytes(), "test").await.unwrap();
    assert_eq!(operator.may_everywhere(Role::Admin), Ok(()));
}

#[test]
fn a_user_is_held_to_its_role_and_prefix() {
    let user = |role, prefix: &str| {
        User::new(Account { name: "u".into(), role, password: HASH.clone(), prefix: prefix.into() })
    };
    assert_eq!(user(Role::Read, "").may(Role::Read, b"k"), Ok(()));
    assert_eq!(user(Role::Read, "").may(Role::Write, b"k"), Err(Denied::Role(Role::Write)));
    assert_eq!(user(Role::Write, "cart:").may(Role::Write, b"cart:7"), Ok(()));
    assert_eq!(user(Role::Write, "cart:").may(Role::Read, b"cart"), Err(Denied::Prefix));
    assert_eq!(user(Role::Admin, "cart:").may_everywhere(Role::Admin), Err(Denied::Prefix));
    assert_eq!(user(Role::Admin, "").may_everywhere(Role::Admin), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_reload_revokes_only_the_users_that_changed_and_a_bad_file_changes_nothing() {
    let users = file("ash admin HASH\nbirch admin HASH\n");
    let access = open(&users).unwrap();
    let (ash, birch) = (login(&access, "ash").await.unwrap(), login(&access, "birch").await.unwrap());

    rewrite(&users, "ash admin HASH\nbirch read hunter2\n");
    let error = access.reload().remove(0).to_string();
    assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
    assert_eq!(birch.may(Role::Write, b"k"), Ok(()));

    rewrite(&users, "ash admin HASH\nbirch read HASH\n");
    assert!(access.reload().is_empty());
    assert_eq!(ash.may(Role::Write, b"k"), Ok(()));
    assert_eq!(birch.may(Role::Read, b"k"), Err(Denied::Revoked));
}

#[test]
fn a_bad_line_is_named() {
    for (text, cause) in [
        ("ash read HASH\nash write HASH", "line 2: an earlier line"),
        ("\nash:secret", "line 2: expected NAME ROLE HASH"),
        ("ash root HASH", "line 1: the role must be"),
    ] {
        let error = open(&file(text)).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn editing_a_user_keeps_the_comments() {
    let path = file("# Staff\nash read HASH # on call\nbirch read HASH\n");
    let mut users = UsersFile::load(path.path()).unwrap();
    let ash = users.get("ash").unwrap().clone();
    assert_eq!(users.put(Account { prefix: "a\nroot".into(), ..ash.clone() }), Err(AccountError::Prefix));
    users.put(Account { role: Role::Write, prefix: "a#".into(), ..ash }).unwrap();
    users.remove("birch").unwrap();
    users.save(path.path()).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), format!("# Staff\nash write {} a# # on call\n", *HASH));
}

#[test]
fn a_certificate_is_replaced_only_by_one_that_matches_its_key() {
    let issue = || rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (old, new) = (issue(), issue());
    let (certificate, key) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
    fs::write(&certificate, format!("\u{feff}{}", old.cert.pem().replace('\n', "\r\n"))).unwrap();
    fs::write(&key, old.signing_key.serialize_pem()).unwrap();
    let tls = TlsFiles { certificate: certificate.path().into(), key: key.path().into() };
    let access = Access::open(AccessFiles { users: None, tls: Some(tls) }).unwrap();
    let first = access.tls().unwrap();

    fs::write(&certificate, new.cert.pem()).unwrap();
    assert!(matches!(access.reload()[..], [AccessError::Tls(TlsError::Unusable { .. })]));
    assert!(Arc::ptr_eq(first.config(), access.tls().unwrap().config()));

    fs::write(&key, new.signing_key.serialize_pem()).unwrap();
    assert!(access.reload().is_empty());
    assert!(!Arc::ptr_eq(first.config(), access.tls().unwrap().config()));
}
