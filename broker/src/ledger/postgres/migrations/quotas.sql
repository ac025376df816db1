-- What an agent's limits are counted by. A broker that does not know these can run beside one that does: what it adds
-- counts only against its own limits.
ALTER TABLE sessions ADD agent text COLLATE "C";
CREATE INDEX ON sessions (tenant, agent) WHERE ended_ms IS NULL;

ALTER TABLE artifacts ADD tenant text COLLATE "C", ADD agent text COLLATE "C", ADD weight bigint;
CREATE INDEX ON artifacts (tenant, agent);

CREATE TABLE call_rates (
    principal text COLLATE "C" PRIMARY KEY,
    -- The time by which the identity's calls so far are paid for, at its rate.
    paid timestamptz NOT NULL
);
