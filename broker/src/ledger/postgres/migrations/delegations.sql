-- Grants, budgets and passkeys. A broker that does not know this table can run beside one that does.
CREATE TABLE delegations (
    tenant text COLLATE "C",
    key text COLLATE "C",
    -- NULL while it is never pruned.
    expires_ms bigint,
    revision bigint NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (tenant, key)
);
