-- Model-written. The people and firms in it are made up.

CREATE TABLE teams (
    id INTEGER PRIMARY KEY,
    team_name TEXT,
    office TEXT
);
INSERT INTO teams VALUES
    (1, 'Billing', 'Lisbon'),
    (2, 'Platform', 'Toronto'),
    (3, 'Mobile', 'Lisbon'),
    (4, 'Security', 'Nairobi');

CREATE TABLE agents (
    id INTEGER PRIMARY KEY,
    agent_name TEXT,
    team_id INTEGER REFERENCES teams(id),
    salary INTEGER
);
INSERT INTO agents VALUES
    (1, 'Alba', 1, 41000),
    (2, 'Bruno', 1, 46500),
    (3, 'Cora', 2, 62000),
    (4, 'Dev', 2, 58000),
    (5, 'Esme', 2, 71000),
    (6, 'Finn', 3, 52000),
    (7, 'Gita', 3, 49000),
    (8, 'Hugo', 2, 44000),
    (9, 'Iris', 1, 55000);

CREATE TABLE accounts (
    id INTEGER PRIMARY KEY,
    company TEXT,
    country TEXT,
    plan TEXT,
    seats INTEGER
);
INSERT INTO accounts VALUES
    (1, 'Acorn Labs', 'DE', 'pro', 40),
    (2, 'Bluefin', 'US', 'enterprise', 650),
    (3, 'Cobalt Ltd', 'GB', 'free', 3),
    (4, 'Dune Media', 'US', 'pro', 85),
    (5, 'Elm Health', 'FR', 'enterprise', 420),
    (6, 'Fable Games', 'DE', 'free', 5),
    (7, 'Grove Bank', 'US', 'enterprise', 1200),
    (8, 'Harbor Co', 'GB', 'pro', 22),
    (9, 'Indigo Air', 'US', 'pro', 130),
    (10, 'Juniper', 'FR', 'free', 8);

CREATE TABLE tickets (
    id INTEGER PRIMARY KEY,
    account_id INTEGER REFERENCES accounts(id),
    agent_id INTEGER REFERENCES agents(id),
    priority TEXT,
    state TEXT,
    hours_spent REAL,
    rating INTEGER
);
INSERT INTO tickets VALUES
    (1, 5, 5, 'Normal', 'closed', 13.0, 5),
    (2, 8, 5, 'Urgent', 'on_hold', 2.5, NULL),
    (3, 3, 3, 'Low', 'closed', 9.0, 1),
    (4, 3, 2, 'Normal', 'closed', 18.0, 4),
    (5, 3, 3, 'Normal', 'on_hold', 29.0, NULL),
    (6, 1, 6, 'Low', 'closed', 23.5, 3),
    (7, 1, 5, 'Normal', 'closed', 27.5, 5),
    (8, 2, NULL, 'Low', 'open', 1.0, NULL),
    (9, 2, 3, 'Normal', 'on_hold', 20.5, NULL),
    (10, 5, 2, 'Low', 'closed', 0.5, 2),
    (11, 1, 4, 'Normal', 'closed', 9.5, 4),
    (12, 3, 4, 'Normal', 'closed', 11.5, 2),
    (13, 3, 5, 'Urgent', 'closed', 16.0, 3),
    (14, 2, 2, 'Normal', 'closed', 15.5, 3),
    (15, 5, 6, 'Low', 'closed', 5.0, 3),
    (16, 7, 7, 'Normal', 'closed', 3.5, 2),
    (17, 5, 7, 'Normal', 'closed', 16.5, 5),
    (18, 4, 2, 'Normal', 'on_hold', 10.5, NULL),
    (19, 8, 5, 'Low', 'closed', 26.5, 4),
    (20, 7, 3, 'Normal', 'closed', 21.5, 2),
    (21, 7, 1, 'Low', 'on_hold', 6.0, NULL),
    (22, 6, 3, 'Low', 'closed', 19.5, 2),
    (23, 8, 5, 'Urgent', 'on_hold', 22.5, NULL),
    (24, 4, 7, 'Normal', 'open', 18.5, NULL),
    (25, 4, 7, 'Normal', 'closed', 21.0, 2),
    (26, 8, 7, 'Low', 'on_hold', 10.0, NULL),
    (27, 5, 3, 'Low', 'closed', 22.0, 3),
    (28, 3, 5, 'Low', 'closed', 24.5, 2),
    (29, 4, 1, 'Urgent', 'on_hold', 25.5, NULL),
    (30, 3, 3, 'Low', 'on_hold', 14.5, NULL),
    (31, 2, 2, 'Normal', 'closed', 20.0, 5);
