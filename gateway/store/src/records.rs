use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, params};

use crate::spare::Spare;
use crate::{Error, Record, Result, lacks_room};

/// The step from each format of the data folder to the next. SQLite's `user_version` is how many
/// have been applied. A released step never changes.
const MIGRATIONS: &[&str] = &[
"
    CREATE TABLE records (key TEXT PRIMARY KEY, value TEXT NOT NULL, blob TEXT) STRICT, WITHOUT ROWID;
    CREATE INDEX records_by_blob ON records (blob);
",
// A tensor may now be several blobs, of which a release that reads format 1 would see the first.
"",
];

pub struct Row {
    pub key: String,
    pub value: String,
    pub blob: Option<String>,
}

pub struct Records {
    connection: Mutex<Connection>,
    spare: Mutex<Spare>,
}

impl Records {
    pub fn open(path: &Path) -> Result<Self> {
        let mut spare = Spare::new(path.with_file_name("spare"));
        let connection = Self::connect(path).or_else(|_| {
            // SQLite does not tell a full disk from other faults as it opens its journal.
            spare.give_up();
            Self::connect(path)
        })?;
        spare.renew();
        Ok(Self { connection: Mutex::new(connection), spare: Mutex::new(spare) })
    }

    pub fn renew_spare(&self) {
        self.spare.lock().renew();
    }

    fn connect(path: &Path) -> Result<Connection> {
        // SQLite gives its journal the database's permissions.
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        let mut connection = Connection::open(path)?;
        let format = format(&connection)?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        for (step, next_format) in MIGRATIONS[format as usize..].iter().zip(format + 1..) {
            let transaction = connection.transaction()?;
            transaction.execute_batch(step)?;
            transaction.pragma_update(None, "user_version", next_format)?;
            transaction.commit()?;
        }
        Ok(connection)
    }

    pub fn list(&self, prefix: &str, from: &str, limit: u32) -> Result<Vec<Row>> {
        let connection = self.connection.lock();
        let mut query = connection.prepare_cached(
            "SELECT key, value, blob FROM records WHERE key >= ?1 || ?2 AND key < ?1 || char(0x10ffff) ORDER BY key LIMIT ?3",
        )?;
        let rows = query.query_map(params![prefix, from, limit], |row| {
            Ok(Row { key: row.get(0)?, value: row.get(1)?, blob: row.get(2)? })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub fn commit(&self, changes: &[(String, Option<Record>)], is_urgent: bool) -> Result<()> {
        match self.write(changes) {
            Err(error) if lacks_room(&error) && is_urgent => {
                let mut spare = self.spare.lock();
                spare.give_up();
                self.write(changes)
            }
            outcome => outcome,
        }
    }

    fn write(&self, changes: &[(String, Option<Record>)]) -> Result<()> {
        let mut connection = self.connection.lock();
        let transaction = connection.transaction()?;
        for (key, record) in changes {
            match record {
                Some(Record { value, blob }) => transaction.execute(
                    "INSERT OR REPLACE INTO records VALUES (?, ?, ?)",
                    params![key, value, blob.as_ref().map(|blob| blob.digest())],
                )?,
                None => transaction.execute("DELETE FROM records WHERE key = ?", [key])?,
            };
        }
        Ok(transaction.commit()?)
    }

    pub fn refer_to(&self, digest: &str) -> Result<bool> {
        Ok(self
            .connection
            .lock()
            .prepare_cached("SELECT 1 FROM records WHERE blob = ?")?
            .exists([digest])?)
    }
}

fn format(connection: &Connection) -> Result<u32> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        format if format as usize > MIGRATIONS.len() => Err(Error::NewerFormat(format)),
        format => Ok(format),
    }
}

/// A copy of the records, in one file.
pub struct Snapshot(Connection);

impl Snapshot {
    /// Copies a database as one transaction sees it, and holds up no writer.
    pub fn take(database: &Path, copy: &Path) -> Result<Self> {
        let name = copy.to_string_lossy();
        Self::open(database)?.0.execute("VACUUM INTO ?", [name])?;
        Self::open(copy)
    }

    pub fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        format(&connection).map(|_| Self(connection))
    }

    pub fn blobs(&self) -> Result<Vec<String>> {
        let mut query = self.0.prepare("SELECT DISTINCT blob FROM records WHERE blob NOT NULL")?;
        Ok(query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}
