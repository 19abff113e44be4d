-- run.db. Users query the views and the tables `files` and `causes`, so their columns may only be added to.
PRAGMA journal_mode = OFF;

-- Compressed JSON that is read whole, such as the plan.
CREATE TABLE documents (name TEXT PRIMARY KEY, value BLOB);

CREATE TABLE files (
    number INTEGER PRIMARY KEY, env TEXT, suite TEXT, file TEXT, seconds REAL, chip_seconds REAL, peak_memory INTEGER
);
CREATE TABLE numbered_cells (number INTEGER PRIMARY KEY, api TEXT, env TEXT, tests BLOB, judgement INTEGER);
CREATE TABLE judgements (number INTEGER PRIMARY KEY, status TEXT, proof TEXT, grade TEXT, reason TEXT, rest BLOB);
CREATE TABLE causes (number INTEGER PRIMARY KEY, id TEXT, origin TEXT, summary TEXT, count INTEGER, rest TEXT);
CREATE TABLE failures (result INTEGER PRIMARY KEY, cause INTEGER);

-- A result is a row of numbers. Whatever two results can have in common is stored once, in the tables below.
-- A tick is 100 µs, to which tests are timed, and so is nearly always a small whole number.
CREATE TABLE numbered_results (number INTEGER PRIMARY KEY, place INTEGER, test INTEGER, ending INTEGER, ticks NUMERIC);
CREATE TABLE places (number INTEGER PRIMARY KEY, file INTEGER, process TEXT);
-- An id is its start, which generated tests share, and its end, which is often a dtype.
CREATE TABLE ids (number INTEGER PRIMARY KEY, start INTEGER, end TEXT);
CREATE TABLE id_starts (number INTEGER PRIMARY KEY, text TEXT);
-- Two runs' endings have the same fingerprint if `diff` sees no change between them.
CREATE TABLE endings (
    number INTEGER PRIMARY KEY, kind INTEGER, message INTEGER, calls INTEGER, links INTEGER, details INTEGER,
    fingerprint INTEGER
);
CREATE TABLE kinds (number INTEGER PRIMARY KEY, outcome TEXT, dtype TEXT);
-- A message is a list of lines, since tracebacks that differ still share most of theirs. Calls are a list likewise.
CREATE TABLE messages (number INTEGER PRIMARY KEY, parts TEXT);
CREATE TABLE lines (number INTEGER PRIMARY KEY, text TEXT);
CREATE TABLE call_lists (number INTEGER PRIMARY KEY, parts TEXT);
CREATE TABLE call_facts (number INTEGER PRIMARY KEY, json TEXT);
CREATE TABLE link_lists (number INTEGER PRIMARY KEY, json TEXT);
CREATE TABLE details (number INTEGER PRIMARY KEY, json TEXT);

CREATE VIEW cells AS
SELECT api, env, status, proof, grade, reason FROM numbered_cells JOIN judgements ON judgements.number = judgement;

CREATE VIEW results AS
SELECT r.number, files.env, files.suite, files.file, id_starts.text || ids.end AS id, outcome, dtype,
    ticks / 1e4 AS seconds,
    (SELECT group_concat(lines.text, char(10))
        FROM messages CROSS JOIN json_each(parts) CROSS JOIN lines ON lines.number = value
        WHERE messages.number = endings.message) AS message,
    (SELECT causes.id FROM failures JOIN causes ON causes.number = cause WHERE result = r.number) AS cause,
    (SELECT json FROM details WHERE details.number = endings.details) AS details
FROM numbered_results AS r
JOIN places ON places.number = place
JOIN files ON files.number = places.file
JOIN ids ON ids.number = test
JOIN id_starts ON id_starts.number = ids.start
JOIN endings ON endings.number = ending
JOIN kinds ON kinds.number = kind;

CREATE VIEW links AS
SELECT r.number AS result, link.key AS api, link.value AS how
FROM numbered_results AS r
JOIN endings ON endings.number = ending
JOIN link_lists ON link_lists.number = endings.links
JOIN json_each(link_lists.json) AS link;
