PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE calls (
                        key TEXT PRIMARY KEY, lost INTEGER NOT NULL DEFAULT 0,
                        text TEXT, cut_off INTEGER, input_tokens INTEGER, output_tokens INTEGER
                    ) WITHOUT ROWID;
INSERT INTO "calls" VALUES('3a0f75137fb8504e65ae0af7d1f562247eb3e449de84c23018b9d739961130fc',0,'Missing: crab.',0,98,2);
INSERT INTO "calls" VALUES('c2017a272abb1ea333e337be8b61426b43a68e5f5d444f8d18f43f1a5ef0482e',0,'We saw moon beside one tide beside one sand beside one crab today.',0,53,13);
INSERT INTO "calls" VALUES('c255229b9b64523327815046065fcd98106e411d2fc3bd35ca44c68167e77ed2',0,'We saw moon beside one tide today.',0,13,7);
INSERT INTO "calls" VALUES('c53e92edf22e34c36803856e36c3e9c680eb8a180082220f72c5b5e566a19a99',0,'Missing: sand.',0,95,2);
INSERT INTO "calls" VALUES('e3271e9e33a7565d8c35b01b7c2c436b312579d14948824f31f839d906227ad6',0,'We saw moon beside one tide beside one sand today.',0,37,10);
COMMIT;
