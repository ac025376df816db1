-- What an agent's limits are counted by. A broker that does not know these can run beside one that does: what it adds
-- counts only against its own limits.
ALTER TABLE sessions ADD IF NOT EXISTS agent text COLLATE "C";
CREATE INDEX IF NOT EXISTS sessions_of_agent ON sessions (tenant, agent) WHERE ended_ms IS NULL;

ALTER TABLE artifacts
    ADD IF NOT EXISTS tenant text COLLATE "C", ADD IF NOT EXISTS agent text COLLATE "C", ADD IF NOT EXISTS weight bigint;
CREATE INDEX IF NOT EXISTS artifacts_of_agent ON artifacts (tenant, agent);

CREATE TABLE call_rates (
    principal text COLLATE "C" PRIMARY KEY,
    -- The time by which the identity's calls so far are paid for, at its rate.
    paid timestamptz NOT NULL
);
