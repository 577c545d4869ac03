CREATE TABLE cluster (
    id TEXT NOT NULL,
    safe_mode INTEGER NOT NULL DEFAULT 0,
    snapshot_serial INTEGER NOT NULL DEFAULT 0,  -- Last checkpoint's time in ms; monotonic.
    changed_serial INTEGER NOT NULL DEFAULT 0,  -- A checkpoint with a lower serial is outdated.
    files INTEGER NOT NULL DEFAULT 0,
    directories INTEGER NOT NULL DEFAULT 1,
    namenode_epoch INTEGER NOT NULL DEFAULT 0,  -- See epochs.py.
    jobtracker_epoch INTEGER NOT NULL DEFAULT 0
);
INSERT INTO cluster (id) VALUES (lower(hex(randomblob(8))));

-- Inclusive ranges of serials that this namespace never used: see cluster_state.py.
CREATE TABLE skipped_serials (first INTEGER NOT NULL, last INTEGER PRIMARY KEY);

-- Inodes, in three trees: the user-visible one, the jobs' staging directories, and the removed
-- directories that the garbage collector has yet to empty.
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    parent INTEGER NOT NULL,
    name TEXT NOT NULL,
    is_dir INTEGER NOT NULL,
    length INTEGER NOT NULL,
    replication INTEGER NOT NULL,
    block_size INTEGER NOT NULL,
    mode INTEGER NOT NULL,
    owner TEXT NOT NULL,
    owner_group TEXT NOT NULL,
    mtime_ms INTEGER NOT NULL,
    atime_ms INTEGER NOT NULL,
    UNIQUE (parent, name)
);
CREATE INDEX folders ON entries (parent) WHERE is_dir;

CREATE TRIGGER count_entry AFTER INSERT ON entries WHEN new.parent BEGIN
    UPDATE cluster SET files = files + 1 - new.is_dir, directories = directories + new.is_dir;
END;
CREATE TRIGGER uncount_entry AFTER DELETE ON entries BEGIN
    UPDATE cluster SET files = files - 1 + old.is_dir, directories = directories - old.is_dir;
END;

-- A block is in exactly one of blocks, loose_blocks and tombstones: see block_lifecycle.py.
CREATE TABLE blocks (
    file INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    id BLOB NOT NULL,
    length INTEGER NOT NULL,
    PRIMARY KEY (file, offset)
) WITHOUT ROWID;
CREATE UNIQUE INDEX blocks_by_id ON blocks (id);

CREATE TABLE loose_blocks (
    id BLOB PRIMARY KEY,
    length INTEGER NOT NULL,  -- Length and replication are 0 until the block is committed.
    replication INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE tombstones (id BLOB PRIMARY KEY, buried_ms INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX tombstones_by_age ON tombstones (buried_ms);

CREATE TABLE pins (
    lease TEXT NOT NULL,
    block BLOB NOT NULL,
    PRIMARY KEY (lease, block)
) WITHOUT ROWID;
CREATE INDEX pins_by_block ON pins (block);

-- The retry cache: requests that were already applied.
CREATE TABLE requests (number INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, at_ms INTEGER NOT NULL);
CREATE TABLE committed_jobs (id TEXT PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE nodes (
    name TEXT PRIMARY KEY,
    address TEXT NOT NULL,
    host TEXT NOT NULL,
    directory TEXT NOT NULL,
    rack TEXT NOT NULL,
    draining INTEGER NOT NULL,
    dead INTEGER NOT NULL,
    last_contact_ms INTEGER NOT NULL
) WITHOUT ROWID
