PRAGMA application_id = 1349283187;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE calls (
    id INTEGER PRIMARY KEY, run INTEGER NOT NULL, path TEXT NOT NULL, number INTEGER,
    position INTEGER NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, model TEXT,
    request TEXT NOT NULL, started REAL NOT NULL, seconds REAL, status TEXT NOT NULL, result TEXT,
    spoilt INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "calls" VALUES(1,0,'writer',0,3,'model','writer','claude-sonnet-5-6','{"input":"a","history":0}',1.79831960717813563351e+09,3.97036147117614746093e+00,'done','{"detached":false,"fault":"","model":"claude-sonnet-5-6","native":[{"type":"text","text":"one"}],"seconds":0.046021154994377866,"stop":"end","text":"one","thinking":"","tool_calls":[],"usage":{"cache_write_tokens":30,"cached_tokens":20,"input_tokens":60,"output_tokens":5}}',0);
INSERT INTO "calls" VALUES(2,0,'boss',0,6,'question','boss',NULL,'{"prompt":"Send it?","input":"one"}',1.79831961114878678318e+09,0.0,'done','true',0);
INSERT INTO "calls" VALUES(3,0,'pay',0,9,'function','pay',NULL,'{"input":true}',1.79831961122548794748e+09,1.020717620849609375e-02,'done','"paid"',0);
INSERT INTO "calls" VALUES(4,1,'writer',1,3,'model','writer','claude-sonnet-5-6','{"input":"b","history":1}',1.79831961128198337552e+09,9.93556976318359375e-02,'failed','{"message":"http://127.0.0.1:39065 answered 400: something went wrong","reason":"error"}',1);
INSERT INTO "calls" VALUES(5,2,'writer',2,3,'model','writer','claude-sonnet-5-6','{"input":"c","history":1}',1.79831961142594742774e+09,1.5163421630859375e-02,'done','{"detached":false,"fault":"","model":"claude-sonnet-5-6","native":[{"type":"text","text":"three"}],"seconds":0.009023031016113237,"stop":"end","text":"three","thinking":"","tool_calls":[],"usage":{"cache_write_tokens":30,"cached_tokens":20,"input_tokens":60,"output_tokens":5}}',0);
INSERT INTO "calls" VALUES(6,2,'boss',1,6,'question','boss',NULL,'{"prompt":"Send it?","input":"three"}',1.7983196114413061142e+09,3.4465789794921875e-03,'suspended','{"message":"stuck with 1 question, and a server has no terminal to ask at: answer from a --script, or use `plumb run`","reason":"error"}',0);
CREATE TABLE charges (
    id INTEGER PRIMARY KEY, call INTEGER NOT NULL, model TEXT NOT NULL,
    input_tokens INTEGER NOT NULL, cached_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL, assumed INTEGER NOT NULL,
    endpoint TEXT
);
INSERT INTO "charges" VALUES(1,1,'claude-sonnet-5-6',60,20,30,5,0,'http://127.0.0.1:39065');
INSERT INTO "charges" VALUES(2,4,'claude-sonnet-5-6',0,0,0,0,0,'http://127.0.0.1:39065');
INSERT INTO "charges" VALUES(3,5,'claude-sonnet-5-6',60,20,30,5,0,'http://127.0.0.1:39065');
CREATE TABLE commits (run INTEGER, start INTEGER, paths TEXT NOT NULL, PRIMARY KEY (run, start));
INSERT INTO "commits" VALUES(0,0,'["<input>","writer","writer call"]');
INSERT INTO "commits" VALUES(0,3,'["writer","boss","boss call"]');
INSERT INTO "commits" VALUES(0,6,'["boss","pay","pay call"]');
INSERT INTO "commits" VALUES(0,9,'["pay"]');
INSERT INTO "commits" VALUES(1,0,'["<input>","writer","writer call"]');
INSERT INTO "commits" VALUES(1,3,'["writer"]');
INSERT INTO "commits" VALUES(2,0,'["<input>","writer","writer call"]');
INSERT INTO "commits" VALUES(2,3,'["writer","boss","boss call"]');
CREATE TABLE exchanges (
    path TEXT, number INTEGER, messages TEXT NOT NULL, PRIMARY KEY (path, number)
);
INSERT INTO "exchanges" VALUES('writer',0,'["a",{"detached":false,"fault":"","model":"claude-sonnet-5-6","native":[{"type":"text","text":"one"}],"seconds":0.046021154994377866,"stop":"end","text":"one","thinking":"","tool_calls":[],"usage":{"cache_write_tokens":30,"cached_tokens":20,"input_tokens":60,"output_tokens":5}}]');
CREATE TABLE inputs (run INTEGER, number INTEGER, value TEXT NOT NULL, PRIMARY KEY (run, number));
INSERT INTO "inputs" VALUES(0,0,'"a"');
INSERT INTO "inputs" VALUES(1,0,'"b"');
INSERT INTO "inputs" VALUES(2,0,'"c"');
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('program','{"bound":["pay"],"each":false,"files":{"texts":{"<source>":"\nlet writer : !string -> !string = agent { prompt: \"Write.\" }\nlet boss : !string -> !bool = human { prompt: \"Send it?\" }\nlet pay : !bool -> !string = python { call: \"nowhere:pay\" }\nlet main : !string -> !string = plumb(input, output) { input ; writer ; boss ; pay ; output }\n"},"uses":{}},"name":"<source>","overlap":false,"provider":"anthropic","scripted":false}');
INSERT INTO "meta" VALUES('unmetered calls','0');
CREATE TABLE outcomes (run INTEGER PRIMARY KEY, count INTEGER NOT NULL, outputs TEXT, notices TEXT);
INSERT INTO "outcomes" VALUES(0,1,NULL,NULL);
INSERT INTO "outcomes" VALUES(1,0,NULL,NULL);
INSERT INTO "outcomes" VALUES(2,0,NULL,NULL);
CREATE TABLE programs (id INTEGER PRIMARY KEY, header TEXT NOT NULL);
INSERT INTO "programs" VALUES(0,'{"bound":["pay"],"each":false,"files":{"texts":{"<source>":"\nlet writer : !string -> !string = agent { prompt: \"Write.\" }\nlet boss : !string -> !bool = human { prompt: \"Send it?\" }\nlet pay : !bool -> !string = python { call: \"nowhere:pay\" }\nlet main : !string -> !string = plumb(input, output) { input ; writer ; boss ; pay ; output }\n"},"uses":{}},"name":"<source>","overlap":false,"provider":"anthropic","scripted":false}');
CREATE TABLE runs (run INTEGER PRIMARY KEY, line INTEGER NOT NULL, cut INTEGER);
INSERT INTO "runs" VALUES(0,1,NULL);
INSERT INTO "runs" VALUES(1,2,3);
INSERT INTO "runs" VALUES(2,3,NULL);
CREATE TABLE stops (run INTEGER PRIMARY KEY, message TEXT NOT NULL);
CREATE TABLE turns (
    run INTEGER PRIMARY KEY, program INTEGER NOT NULL, base INTEGER, counters TEXT NOT NULL,
    status TEXT NOT NULL, counters_after TEXT NOT NULL, state TEXT
);
INSERT INTO "turns" VALUES(0,0,NULL,'{}','done','{"writer":1,"boss":1,"pay":1}','{"agents":{"writer":{"amnesiac":false,"answered":0,"binding":"53cccb5f6a955447","exchanges":[0,1],"paused":false,"settings":{}}},"delayed":[],"inner":{},"queues":{},"started":[]}');
INSERT INTO "turns" VALUES(1,0,0,'{"writer":1,"boss":1,"pay":1}','failed','{"writer":2,"boss":1,"pay":1}',NULL);
INSERT INTO "turns" VALUES(2,0,0,'{"writer":2,"boss":1,"pay":1}','waiting','{"writer":3,"boss":2,"pay":1}',NULL);
CREATE INDEX calls_by_site ON calls (run, path, number);
COMMIT;
