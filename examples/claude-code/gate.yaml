# A policy for Claude Code's built-in tools. Replace /srv/project with your project's folder.
# What runs here without a person still meets Claude Code's own permission rules and prompts.
version: 1

approvers:
  owner: {}  # add notify: [URL] to be sent each link by mail or chat

roles:
  default:
    budget:
      read_paths: [/srv/project]
      write_paths: [/srv/project]
      hosts: ["*"]  # any public host, over https

tools:
  # Reading runs at once inside the project, except for files that usually hold secrets.
  Read:
    risk: read
    roles: [default]
    reach: {read_paths: [file_path]}
    rules:
      - when: "args.file_path.matches('(?i)/[.]env|[.](pem|key|p12)[^a-z0-9]*$')"
        then: ask
  Grep:
    risk: read
    roles: [default]
    reach: {read_paths: [path]}
    rules:
      - when: "args.path.matches('(?i)/[.]env|[.](pem|key|p12)[^a-z0-9]*$')"
        then: ask
  Glob:
    risk: read
    roles: [default]
    reach: {read_paths: [path]}
    rules:
      - when: "args.pattern.matches('(^|[{,])[/~]|[.][.]')"
        then: ask  # such a pattern can lead out of `path`

  # Edits run at once inside the project. Hidden files and CLAUDE.md ask: they hold this hook's
  # settings, git's hooks, CI and the model's instructions.
  Edit:
    risk: write
    roles: [default]
    reach: {write_paths: [file_path]}
    rules:
      - {when: "!args.file_path.matches('(?i)/[.]|/CLAUDE[^/]*[.]md')", then: allow}
  Write:
    risk: write
    roles: [default]
    reach: {write_paths: [file_path]}
    rules:
      - {when: "!args.file_path.matches('(?i)/[.]|/CLAUDE[^/]*[.]md')", then: allow}
  NotebookEdit:
    risk: write
    roles: [default]
    reach: {write_paths: [notebook_path]}
    rules:
      - {when: "!args.notebook_path.matches('/[.]')", then: allow}

  # A shell can do anything, so only whole commands are listed. A prefix would also admit `ls; rm -r .`.
  Bash:
    risk: write
    roles: [default]
    rules:
      - when: "args.command in ['pwd', 'ls', 'git status', 'git diff', 'git diff --staged', 'git log --oneline']"
        then: allow

  # A URL can carry data out, so fetching asks. After either tool, every write of the session asks.
  WebFetch: {risk: write, roles: [default], reach: {urls: [url]}, untrusted: true}
  WebSearch: {risk: read, roles: [default], untrusted: true}

  # These only organise the session. A subagent's own tool calls come through the hook too.
  Agent: {risk: read, roles: [default]}
  AskUserQuestion: {risk: read, roles: [default]}
  EnterPlanMode: {risk: read, roles: [default]}
  ExitPlanMode: {risk: read, roles: [default]}
  TaskCreate: {risk: read, roles: [default]}
  TaskGet: {risk: read, roles: [default]}
  TaskList: {risk: read, roles: [default]}
  TaskOutput: {risk: read, roles: [default]}
  TaskStop: {risk: read, roles: [default]}
  TaskUpdate: {risk: read, roles: [default]}
  TodoWrite: {risk: read, roles: [default]}
  ToolSearch: {risk: read, roles: [default]}

  # All else asks: skills, other shells, MCP tools (mcp__SERVER__TOOL) and tools that are added later.
  "*": {risk: write, roles: [default]}
