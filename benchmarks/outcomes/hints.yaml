# Mistakes on real servers, and how a caller corrects each. $N is the round's number and $WORD a random word.
# `first` is called between the mistake and the correction. `fix` replaces arguments, and null leaves one out.
# `hint` lists the names that a right hint gives. `other` is a harmless call, which callers sometimes make in between.
sqlite:
  other: [list_tables, {}]
  setup: [[create_table, {query: "CREATE TABLE jobs (id INTEGER, note TEXT)"}]]
  mistakes:
    - {call: [read_query, {query: SELECT $WORD FROM jobs}], fix: {query: SELECT id + $N FROM jobs}, hint: [query]}
    - call: [write_query, {query: INSERT INTO $WORD VALUES ($N)}]
      first: [create_table, {query: CREATE TABLE $WORD (id)}]
      hint: [create_table]
    - {call: [read_query, {sql: SELECT $N}], fix: {sql: null, query: SELECT $N}, hint: [query, sql]}
    - {call: [describe_table, {}], fix: {table_name: jobs}, hint: [table_name]}
git:
  other: [git_status, {repo_path: $DIR}]
  mistakes:
    - {call: [git_log, {repo_path: /$WORD, max_count: 2}], fix: {repo_path: $DIR}, hint: [repo_path]}
    - call: [git_checkout, {repo_path: $DIR, branch_name: $WORD}]
      first: [git_create_branch, {repo_path: $DIR, branch_name: $WORD}]
      hint: [git_create_branch]
    - {call: [git_show, {repo_path: $DIR, revision: $WORD}], fix: {revision: HEAD}, hint: [revision]}
    - call: [git_create_branch, {repo_path: $DIR, branch_name: b$WORD, base_branch: $WORD}]
      fix: {base_branch: null}
      hint: [base_branch]
    - {call: [git_branch, {repo_path: $DIR, branch_type: $WORD}], fix: {branch_type: local}, hint: [branch_type]}
time:
  other: [get_current_time, {timezone: UTC}]
  mistakes:
    - call: [convert_time, {source_timezone: $WORD, time: "1$N:00", target_timezone: Asia/Tokyo}]
      fix: {source_timezone: Europe/Oslo}
      hint: [source_timezone]
    - call: [convert_time, {source_timezone: UTC, time: "1$N:00", target_timezone: $WORD}]
      fix: {target_timezone: Europe/Oslo}
      hint: [target_timezone]
    - call: [convert_time, {source_timezone: UTC, time: $N pm, target_timezone: Asia/Tokyo}]
      fix: {time: "1$N:00"}
      hint: [time]
filesystem:
  other: [list_allowed_directories, {}]
  mistakes:
    - {call: [read_text_file, {path: /etc/$WORD}], fix: {path: $DIR/notes.txt}, hint: [path]}
    - {call: [read_text_file, {path: $DIR/notes.txt, head: 1, tail: 1}], fix: {tail: null}, hint: [tail]}
    - call: [write_file, {path: $DIR/$WORD/a.txt, content: Round $N}]
      first: [create_directory, {path: $DIR/$WORD}]
      hint: [create_directory]
    - call: [edit_file, {path: $DIR/notes.txt, dryRun: true, edits: [{oldText: $WORD, newText: a}]}]
      fix: {edits: [{oldText: milk, newText: a}]}
      hint: [edits]
memory:
  other: [read_graph, {}]
  mistakes:
    - call: [add_observations, {observations: [{entityName: $WORD, contents: [a]}]}]
      first: [create_entities, {entities: [{name: $WORD, entityType: thing, observations: []}]}]
      hint: [create_entities]
    - {call: [search_nodes, {text: $WORD}], fix: {text: null, query: $WORD}, hint: [query, text]}
word:
  other: [list_available_documents, {}]
  setup: [[create_document, {filename: plan.docx}], [add_paragraph, {filename: plan.docx, text: Hello}]]
  mistakes:
    - call: [add_paragraph, {filename: $WORD.docx, text: Hello}]
      first: [create_document, {filename: $WORD.docx}]
      hint: [create_document]
    - {call: [add_heading, {filename: plan.docx, text: $WORD, level: 12}], fix: {level: 2}, hint: [level]}
    - {call: [get_document_text, {filename: $WORD}], fix: {filename: plan.docx}, hint: [filename]}
excel:
  other: [list_workbooks, {directory: $DIR}]
  setup: [[create_workbook, {path: $DIR/a.xlsx, sheets: [Data]}]]
  mistakes:
    - {call: [read_range, {path: $DIR/a.xlsx, sheet: $WORD}], fix: {sheet: Data}, hint: [sheet]}
    - {call: [read_range, {path: $DIR/$WORD.xlsx, sheet: Data}], fix: {path: $DIR/a.xlsx}, hint: [path]}
    - {call: [read_range, {path: $DIR/a.xlsx, sheet: Data, range: "${N}A:?"}], fix: {range: "A1:B2"}, hint: [range]}
    - call: [write_range, {path: $DIR/a.xlsx, sheet: $WORD, at: A1, rows: [[1]]}]
      first: [create_sheet, {path: $DIR/a.xlsx, new_name: $WORD}]
      hint: [create_sheet]
powerpoint:
  other: [list_presentations, {}]
  setup: [[create_presentation, {id: deck}], [add_slide, {presentation_id: deck}]]
  mistakes:
    - call: [add_slide, {presentation_id: $WORD}]
      first: [create_presentation, {id: $WORD}]
      hint: [create_presentation]
    - {call: [add_slide, {layout_index: 90, presentation_id: deck}], fix: {layout_index: 1}, hint: [layout_index]}
    - call: [add_shape, {slide_index: 0, shape_type: $WORD, left: 1, top: 1, width: 1, height: 1, presentation_id: deck}]
      fix: {shape_type: rectangle}
      hint: [shape_type]
redis:
  other: [dbsize, {}]
  setup: [[set, {key: last, value: a}]]
  mistakes:
    - {call: [lpush, {name: last, value: $WORD}], fix: {name: queue}, hint: [name]}
    - {call: [rename, {old_key: $WORD, new_key: new-$WORD}], first: [set, {key: $WORD, value: a}], hint: [set]}
    - {call: [lrange, {name: queue, start: $WORD, stop: 2}], fix: {start: 0}, hint: [start]}
    - {call: [lrange, {name: queue, start: 0, stop: $WORD}], fix: {stop: 2}, hint: [stop]}
memory-bank:
  other: [list_projects, {}]
  setup: [[memory_bank_write, {projectName: shop, fileName: last.md, content: a}]]
  mistakes:
    - call: [memory_bank_update, {projectName: shop, fileName: $WORD.md, content: b}]
      first: [memory_bank_write, {projectName: shop, fileName: $WORD.md, content: a}]
      hint: [memory_bank_write]
    - {call: [memory_bank_read, {projectName: shop}], fix: {fileName: last.md}, hint: [fileName]}
    - {call: [memory_bank_read, {projectName: shop, fileName: $WORD.md}], fix: {fileName: last.md}, hint: [fileName]}
    - {call: [memory_bank_read, {projectName: $WORD, fileName: last.md}], fix: {projectName: shop}, hint: [projectName]}
calculator:
  mistakes:
    - {call: [calculate, {expression: $WORD * 2}], fix: {expression: $N * 2}, hint: [expression]}
