CREATE SCHEMA plumb;
CREATE TABLE plumb.calls (
    id bigint NOT NULL,
    run bigint NOT NULL,
    path text NOT NULL,
    number bigint,
    "position" bigint NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    model text,
    request text NOT NULL,
    started double precision NOT NULL,
    seconds double precision,
    status text DEFAULT 'started'::text NOT NULL,
    result text,
    spoilt integer DEFAULT 0 NOT NULL,
    key text,
    replaced integer DEFAULT 0 NOT NULL,
    chat text DEFAULT ''::text NOT NULL
);
CREATE TABLE plumb.charges (
    id bigint NOT NULL,
    call bigint NOT NULL,
    model text NOT NULL,
    input_tokens bigint NOT NULL,
    cached_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    assumed integer NOT NULL,
    endpoint text,
    hour_write_tokens bigint DEFAULT 0 NOT NULL,
    searches bigint DEFAULT 0 NOT NULL,
    chat text DEFAULT ''::text NOT NULL
);
CREATE TABLE plumb.commits (
    run bigint NOT NULL,
    start bigint NOT NULL,
    paths text NOT NULL,
    chat text DEFAULT ''::text NOT NULL
);
CREATE TABLE plumb.exchanges (
    path text NOT NULL,
    number bigint NOT NULL,
    messages text NOT NULL,
    chat text DEFAULT ''::text NOT NULL
);
CREATE TABLE plumb.files (
    digest text NOT NULL,
    content bytea NOT NULL,
    chat text DEFAULT ''::text NOT NULL
);
CREATE TABLE plumb.format (
    version integer
);
CREATE TABLE plumb.inputs (
    run bigint NOT NULL,
    number bigint NOT NULL,
    value text NOT NULL,
    chat text DEFAULT ''::text NOT NULL
);
CREATE TABLE plumb.leases (
    chat text NOT NULL,
    process bigint NOT NULL,
    fence bigint NOT NULL
);
CREATE TABLE plumb.meta (
    key text NOT NULL,
    value text NOT NULL,
    chat text DEFAULT ''::text NOT NULL
);
CREATE TABLE plumb.programs (
    id bigint NOT NULL,
    header text NOT NULL,
    chat text DEFAULT ''::text NOT NULL
);
CREATE TABLE plumb.runs (
    run bigint NOT NULL,
    line bigint DEFAULT 0 NOT NULL,
    cut bigint,
    stop text,
    count bigint,
    outputs text,
    notices text,
    program bigint,
    base bigint,
    counters text,
    status text,
    counters_after text,
    state text,
    chat text DEFAULT ''::text NOT NULL
);
INSERT INTO plumb.calls VALUES (1, 0, 'clerk', 0, 3, 'model', 'clerk', 'small', '{"input":"a","history":0}', 1798697892.5541267, 1.9797801971435547, 'done', '{"context":0,"detached":false,"fault":"","model":"small","native":{"role":"assistant","content":"one"},"seconds":0.08996913199371193,"stop":"end","surplus":0,"text":"one","thinking":"","tool_calls":[],"usage":{"cache_write_tokens":0,"cached_tokens":20,"hour_write_tokens":0,"input_tokens":60,"output_tokens":5,"searches":0}}', 0, NULL, 0, 'ada');
INSERT INTO plumb.calls VALUES (2, 0, 'pay', 0, 6, 'function', 'pay', NULL, '{"input":"one"}', 1798697894.5344877, 0.0333254337310791, 'done', '"one"', 0, NULL, 0, 'ada');
INSERT INTO plumb.calls VALUES (3, 0, 'boss', 0, 9, 'question', 'boss', NULL, '{"prompt":"What shall we say?","input":"one"}', 1798697894.5683072, 0, 'done', '"first"', 0, NULL, 0, 'ada');
INSERT INTO plumb.calls VALUES (4, 1, 'clerk', 1, 3, 'model', 'clerk', 'small', '{"input":"b","history":1}', 1798697895.5705125, 0.11801600456237793, 'done', '{"context":0,"detached":false,"fault":"","model":"small","native":{"role":"assistant","content":"two"},"seconds":0.04750226599571761,"stop":"end","surplus":0,"text":"two","thinking":"","tool_calls":[],"usage":{"cache_write_tokens":0,"cached_tokens":20,"hour_write_tokens":0,"input_tokens":60,"output_tokens":5,"searches":0}}', 0, NULL, 0, 'ada');
INSERT INTO plumb.calls VALUES (5, 1, 'pay', 1, 6, 'function', 'pay', NULL, '{"input":"two"}', 1798697895.688755, 0.035608530044555664, 'done', '"two"', 0, NULL, 0, 'ada');
INSERT INTO plumb.calls VALUES (6, 1, 'boss', 1, 9, 'question', 'boss', NULL, '{"prompt":"What shall we say?","input":"two"}', 1798697895.7247517, 0.01954197883605957, 'suspended', '{"message":"stuck with 1 question, and a server has no terminal to ask at: answer from a --script, or use `plumb run`","reason":"error"}', 0, NULL, 0, 'ada');
INSERT INTO plumb.calls VALUES (1, 0, 'clerk', 0, 3, 'model', 'clerk', 'small', '{"input":"c","history":0}', 1798697896.2589645, 0.08577299118041992, 'done', '{"context":0,"detached":false,"fault":"","model":"small","native":{"role":"assistant","content":"three"},"seconds":0.06390136500704102,"stop":"end","surplus":0,"text":"three","thinking":"","tool_calls":[],"usage":{"cache_write_tokens":0,"cached_tokens":20,"hour_write_tokens":0,"input_tokens":60,"output_tokens":5,"searches":0}}', 0, NULL, 0, 'bob');
INSERT INTO plumb.calls VALUES (2, 0, 'pay', 0, 6, 'function', 'pay', NULL, '{"input":"three"}', 1798697896.345047, 0.02747821807861328, 'done', '"three"', 0, NULL, 0, 'bob');
INSERT INTO plumb.calls VALUES (3, 0, 'boss', 0, 9, 'question', 'boss', NULL, '{"prompt":"What shall we say?","input":"three"}', 1798697896.3728745, 0, 'done', '"third"', 0, NULL, 0, 'bob');
INSERT INTO plumb.charges VALUES (1, 1, 'small', 60, 20, 0, 5, 0, 'http://127.0.0.1:34771', 0, 0, 'ada');
INSERT INTO plumb.charges VALUES (2, 4, 'small', 60, 20, 0, 5, 0, 'http://127.0.0.1:34771', 0, 0, 'ada');
INSERT INTO plumb.charges VALUES (1, 1, 'small', 60, 20, 0, 5, 0, 'http://127.0.0.1:34771', 0, 0, 'bob');
INSERT INTO plumb.commits VALUES (0, 0, '["<input>","clerk","clerk call"]', 'ada');
INSERT INTO plumb.commits VALUES (0, 3, '["clerk","pay","pay call"]', 'ada');
INSERT INTO plumb.commits VALUES (0, 6, '["pay","boss","boss call"]', 'ada');
INSERT INTO plumb.commits VALUES (0, 9, '["boss"]', 'ada');
INSERT INTO plumb.commits VALUES (1, 0, '["<input>","clerk","clerk call"]', 'ada');
INSERT INTO plumb.commits VALUES (1, 3, '["clerk","pay","pay call"]', 'ada');
INSERT INTO plumb.commits VALUES (1, 6, '["pay","boss","boss call"]', 'ada');
INSERT INTO plumb.commits VALUES (0, 0, '["<input>","clerk","clerk call"]', 'bob');
INSERT INTO plumb.commits VALUES (0, 3, '["clerk","pay","pay call"]', 'bob');
INSERT INTO plumb.commits VALUES (0, 6, '["pay","boss","boss call"]', 'bob');
INSERT INTO plumb.commits VALUES (0, 9, '["boss"]', 'bob');
INSERT INTO plumb.exchanges VALUES ('clerk@0', 0, '["a",{"context":0,"detached":false,"fault":"","model":"small","native":{"role":"assistant","content":"one"},"seconds":0.08996913199371193,"stop":"end","surplus":0,"text":"one","thinking":"","tool_calls":[],"usage":{"cache_write_tokens":0,"cached_tokens":20,"hour_write_tokens":0,"input_tokens":60,"output_tokens":5,"searches":0}}]', 'ada');
INSERT INTO plumb.exchanges VALUES ('clerk@0', 0, '["c",{"context":0,"detached":false,"fault":"","model":"small","native":{"role":"assistant","content":"three"},"seconds":0.06390136500704102,"stop":"end","surplus":0,"text":"three","thinking":"","tool_calls":[],"usage":{"cache_write_tokens":0,"cached_tokens":20,"hour_write_tokens":0,"input_tokens":60,"output_tokens":5,"searches":0}}]', 'bob');
INSERT INTO plumb.format VALUES (3);
INSERT INTO plumb.inputs VALUES (0, 0, '"a"', 'ada');
INSERT INTO plumb.inputs VALUES (1, 0, '"b"', 'ada');
INSERT INTO plumb.inputs VALUES (0, 0, '"c"', 'bob');
INSERT INTO plumb.meta VALUES ('program', '{"bound":["pay"],"each":false,"files":{"texts":{"<source>":"\nlet clerk : !string -> !string = agent { prompt: \"Serve.\" }\nlet pay : !string -> !string = python { call: \"shop:pay\" }\nlet boss : !string -> !string = human { prompt: \"What shall we say?\" }\nlet main : !string -> !string = plumb(i, o) { i ; clerk ; pay ; boss ; o }\n"},"uses":{},"edition":3},"name":"<source>","overlap":false,"provider":"openai","scripted":false}', 'ada');
INSERT INTO plumb.meta VALUES ('spent', '{"amounts":{},"calls":1,"last":1,"terms":[["--max-calls"],null]}', 'ada');
INSERT INTO plumb.meta VALUES ('program', '{"bound":["pay"],"each":false,"files":{"texts":{"<source>":"\nlet clerk : !string -> !string = agent { prompt: \"Serve.\" }\nlet pay : !string -> !string = python { call: \"shop:pay\" }\nlet boss : !string -> !string = human { prompt: \"What shall we say?\" }\nlet main : !string -> !string = plumb(i, o) { i ; clerk ; pay ; boss ; o }\n"},"uses":{},"edition":3},"name":"<source>","overlap":false,"provider":"openai","scripted":false}', 'bob');
INSERT INTO plumb.programs VALUES (0, '{"bound":["pay"],"each":false,"files":{"texts":{"<source>":"\nlet clerk : !string -> !string = agent { prompt: \"Serve.\" }\nlet pay : !string -> !string = python { call: \"shop:pay\" }\nlet boss : !string -> !string = human { prompt: \"What shall we say?\" }\nlet main : !string -> !string = plumb(i, o) { i ; clerk ; pay ; boss ; o }\n"},"uses":{},"edition":3},"name":"<source>","overlap":false,"provider":"openai","scripted":false}', 'ada');
INSERT INTO plumb.programs VALUES (0, '{"bound":["pay"],"each":false,"files":{"texts":{"<source>":"\nlet clerk : !string -> !string = agent { prompt: \"Serve.\" }\nlet pay : !string -> !string = python { call: \"shop:pay\" }\nlet boss : !string -> !string = human { prompt: \"What shall we say?\" }\nlet main : !string -> !string = plumb(i, o) { i ; clerk ; pay ; boss ; o }\n"},"uses":{},"edition":3},"name":"<source>","overlap":false,"provider":"openai","scripted":false}', 'bob');
INSERT INTO plumb.runs VALUES (0, 1, NULL, NULL, 1, '["first"]', NULL, 0, NULL, '{}', 'done', '{"clerk":1,"pay":1,"boss":1}', '{"start":null,"unused":[],"agents":{"clerk":{"amnesiac":false,"answered":0,"binding":"20655ee42bfacc8f","exchanges":[0,1],"log":"clerk@0","paused":false,"settings":{}}},"inner":{},"queues":{},"started":[]}', 'ada');
INSERT INTO plumb.runs VALUES (1, 2, NULL, NULL, 0, NULL, NULL, 0, 0, '{"clerk":1,"pay":1,"boss":1}', 'waiting', '{"clerk":2,"pay":2,"boss":2}', NULL, 'ada');
INSERT INTO plumb.runs VALUES (0, 1, NULL, NULL, 1, '["third"]', NULL, 0, NULL, '{}', 'done', '{"clerk":1,"pay":1,"boss":1}', '{"start":null,"unused":[],"agents":{"clerk":{"amnesiac":false,"answered":0,"binding":"20655ee42bfacc8f","exchanges":[0,1],"log":"clerk@0","paused":false,"settings":{}}},"inner":{},"queues":{},"started":[]}', 'bob');
ALTER TABLE ONLY plumb.calls
    ADD CONSTRAINT calls_pkey PRIMARY KEY (chat, id);
ALTER TABLE ONLY plumb.charges
    ADD CONSTRAINT charges_pkey PRIMARY KEY (chat, id);
ALTER TABLE ONLY plumb.commits
    ADD CONSTRAINT commits_pkey PRIMARY KEY (chat, run, start);
ALTER TABLE ONLY plumb.exchanges
    ADD CONSTRAINT exchanges_pkey PRIMARY KEY (chat, path, number);
ALTER TABLE ONLY plumb.files
    ADD CONSTRAINT files_pkey PRIMARY KEY (chat, digest);
ALTER TABLE ONLY plumb.inputs
    ADD CONSTRAINT inputs_pkey PRIMARY KEY (chat, run, number);
ALTER TABLE ONLY plumb.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (chat);
ALTER TABLE ONLY plumb.meta
    ADD CONSTRAINT meta_pkey PRIMARY KEY (chat, key);
ALTER TABLE ONLY plumb.programs
    ADD CONSTRAINT programs_pkey PRIMARY KEY (chat, id);
ALTER TABLE ONLY plumb.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (chat, run);
CREATE INDEX calls_by_site ON plumb.calls USING btree (chat, run, path, number);
