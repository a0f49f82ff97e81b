from mcpd.supervisor.unit_log import worth_quoting


def test_the_error_line_outlasts_the_stack_trace_that_follows_it():
    error = "Error: ENOENT: no such file or directory, open 'nx.json'"
    frames = [f"    at step{number} (node:fs:560:18)" for number in range(10)]
    fields = [f"  field{number}: 1," for number in range(10)]
    quoted = worth_quoting(["starting", error, *frames, *fields, "}", "", "Node.js v22"])
    assert quoted[0] == error and quoted[-1] == "Node.js v22"
    assert worth_quoting(["starting", error, *frames]) == ["starting", error]
