CREATE TABLE jobs (
    serial INTEGER PRIMARY KEY,  -- Order of submission.
    id TEXT NOT NULL UNIQUE,
    request_id BLOB NOT NULL UNIQUE,
    user TEXT NOT NULL,
    finished_ms INTEGER,  -- NULL while the job is open.
    size_bytes INTEGER NOT NULL DEFAULT 0,  -- Of its history, once it has ended.
    submission BLOB NOT NULL,  -- SubmitResponse
    status BLOB NOT NULL  -- JobStatus
);

-- What is needed only until the job has ended.
CREATE TABLE open_jobs (
    job_id TEXT PRIMARY KEY REFERENCES jobs (id),
    restarts INTEGER NOT NULL DEFAULT 0,
    plan BLOB NOT NULL,  -- StoredPlan
    verdict BLOB  -- JobFinalState
);

CREATE TABLE reports (
    job_id TEXT PRIMARY KEY REFERENCES jobs (id),
    report BLOB NOT NULL  -- JobReport, with its spec and, at the end, its counters.
);

CREATE TABLE events (
    job_id TEXT NOT NULL REFERENCES jobs (id),
    id INTEGER NOT NULL,
    event BLOB NOT NULL,  -- JobEvent
    PRIMARY KEY (job_id, id)
);

-- Running ones too, so that a restart can show them as interrupted.
-- The rows are narrow, so that a timeline can scan them all.
CREATE TABLE attempts (
    job_id TEXT NOT NULL REFERENCES jobs (id),
    is_map INTEGER NOT NULL,
    task INTEGER NOT NULL,
    number INTEGER NOT NULL,
    worker TEXT NOT NULL,
    state INTEGER NOT NULL,
    backup INTEGER NOT NULL,  -- 1 for a speculative attempt.
    local INTEGER NOT NULL,
    started_ms INTEGER NOT NULL,
    finished_ms INTEGER NOT NULL,
    fraction REAL NOT NULL,
    note TEXT NOT NULL,
    fingerprint BLOB NOT NULL,
    ordinal INTEGER NOT NULL DEFAULT 1,
    PRIMARY KEY (job_id, is_map DESC, task, number)
) WITHOUT ROWID;

CREATE TABLE results (
    job_id TEXT NOT NULL REFERENCES jobs (id),
    is_map INTEGER NOT NULL,
    task INTEGER NOT NULL,
    number INTEGER NOT NULL,
    result BLOB NOT NULL,  -- AttemptResult
    PRIMARY KEY (job_id, is_map, task, number)
);

-- The jobs that this JobTracker asked the NameNode to hold. It releases no others.
CREATE TABLE holds (job_id TEXT PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE tasktrackers (
    name TEXT PRIMARY KEY,
    host TEXT NOT NULL,
    slots INTEGER NOT NULL,
    lost_ms INTEGER  -- NULL while it is connected.
) WITHOUT ROWID;

-- The stamp in the newest job ids, which must increase even if the clock goes back.
CREATE TABLE stamp (value INTEGER NOT NULL);
INSERT INTO stamp VALUES (0);
