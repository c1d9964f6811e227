"""The parts of a gateway: building them, applying a manifest to them, and stopping them in order."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from toolscore.app.builtins.code import before_code_call, code_warm_up
from toolscore.app.builtins.human import HumanServer
from toolscore.app.builtins.memory import EpisodeMemories
from toolscore.app.builtins.registry.additions import AdditionTools
from toolscore.app.builtins.registry.server import RESULT_READER, RegistryServer, implied_registry
from toolscore.app.builtins.search import before_search_call
from toolscore.app.builtins.workspace import WorkspaceServer
from toolscore.app.manifest_audit import ManifestAudit
from toolscore.app.replay import Replayer
from toolscore.app.tracing import tracing
from toolscore.common.tasks import Background
from toolscore.episodes.episode import Episode
from toolscore.gateway.approval_queue import ApprovalQueue
from toolscore.gateway.auth.keys import KeyChecker
from toolscore.gateway.auth.policy import Policies
from toolscore.gateway.call import Middleware
from toolscore.gateway.caller_view import CallerView
from toolscore.gateway.code_mode import CodeModeBridge
from toolscore.gateway.identity import Identity
from toolscore.gateway.mcp_tasks.methods import TaskMethods
from toolscore.gateway.mcp_tasks.runner import TaskRunner
from toolscore.gateway.middleware.approval import ApprovalMiddleware
from toolscore.gateway.middleware.checkpoint import CheckpointMiddleware
from toolscore.gateway.middleware.circuit_breaker import CircuitBreakerMiddleware
from toolscore.gateway.middleware.credentials import CredentialsMiddleware
from toolscore.gateway.middleware.fair_queue import FairQueueMiddleware
from toolscore.gateway.middleware.fallback import FallbackMiddleware
from toolscore.gateway.middleware.hints import HintMiddleware
from toolscore.gateway.middleware.hooks import HookMiddleware
from toolscore.gateway.middleware.rate_limit import RateLimitMiddleware
from toolscore.gateway.middleware.record import RecordMiddleware
from toolscore.gateway.middleware.redact import RedactMiddleware
from toolscore.gateway.middleware.retry import RetryMiddleware
from toolscore.gateway.middleware.rules import RulesMiddleware
from toolscore.gateway.middleware.tracing import TracingMiddleware
from toolscore.gateway.middleware.truncate import TruncateMiddleware
from toolscore.gateway.middleware.validate import ValidateMiddleware
from toolscore.gateway.pages import Pager
from toolscore.gateway.pipeline import Pipeline
from toolscore.gateway.resources import ResourceRouter
from toolscore.gateway.run_labels import RunLabels
from toolscore.gateway.scoped_gateway import ScopedGateway
from toolscore.gateway.search_learning import SearchLearning
from toolscore.gateway.send import Sender, SendHook
from toolscore.gateway.status import StatusReport
from toolscore.gateway.tool_search import ToolSearch
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.errors import ManifestError
from toolscore.manifest.hooks_section import HOOKS_SERVER
from toolscore.manifest.loader import Manifest, load
from toolscore.manifest.schema.builtins import RegistryOptions
from toolscore.manifest.sources import LOCK_NAME, MANIFEST_NAME, Sources
from toolscore.manifest.trust import WritablePathTrust
from toolscore.process.open_files import raise_open_file_limit
from toolscore.process.reaper import Reaper
from toolscore.records.export.reader import read_recording
from toolscore.records.recorder import Recorder
from toolscore.records.run_metadata import RunMetadata
from toolscore.records.truncated_results import TruncatedResults
from toolscore.registry.catalog import Catalog
from toolscore.sandbox.checkpoints.service import Checkpoints
from toolscore.sandbox.checkpoints.stores import CheckpointStores
from toolscore.sandbox.factory import SandboxFactory
from toolscore.sandbox.forks.packages import PackageCopier
from toolscore.sandbox.forks.service import Forks
from toolscore.sandbox.workspaces.manager import Workspaces
from toolscore.sandbox.workspaces.ports import WorkspacePorts
from toolscore.sandbox.workspaces.previews import PreviewLinks
from toolscore.store.store import Store
from toolscore.upstream.agent_servers.dry_run import DryRunner
from toolscore.upstream.agent_servers.service import AgentServers
from toolscore.upstream.definitions.cache import DefinitionsCache
from toolscore.upstream.kinds import SERVER_SCHEMA, create_connector
from toolscore.upstream.kinds.connector import Connector
from toolscore.upstream.log import ServerLog, log_path
from toolscore.upstream.manager import ServerManager
from toolscore.upstream.per_agent.agent_server import AgentServer
from toolscore.upstream.per_agent.credentials import AgentCredentials
from toolscore.upstream.per_agent.server import PerAgentServer
from toolscore.upstream.server import Server
from toolscore.upstream.supervision.supervised_server import SupervisedServer

if TYPE_CHECKING:
    from toolscore.app.resume.resumer import Resumer


@dataclass(frozen=True)
class RuntimeOptions:
    """What differs between a gateway that keeps running and one that serves a single command."""

    discover_at_start: bool = False  # start each server whose tools are unknown now, and not when a request needs it
    use_cached_lists: bool = True  # take a server's tools from the lock file or the cache, without starting it
    keep_spare_sandboxes: bool = False
    allow_missing_variables: bool = False  # a missing variable disables its server, and not the whole manifest
    replica: str | None = None  # this gateway's id, if it is one of several on one database
    on_indexing: Callable[[int], None] | None = None  # is told how many tools the search has yet to index


class Runtime:
    """Builds the parts of a gateway, and gives each one the others that it needs. No part depends on this class.

    It serves nothing until `apply` is given a manifest. Use `open_runtime`, which also stops the parts.
    """

    def __init__(self, sources: Sources, store: Store, options: RuntimeOptions, *, is_traced: bool) -> None:
        self.sources = sources
        self.store = store
        self.options = options
        self.manifest = Manifest(WritablePathTrust(store.home.path))
        self.source_listeners: list[Callable[[Sources], None]] = []  # told when other files become the manifest
        self.background = Background()
        self.manifest_audit = ManifestAudit(store, self.background)
        replay, self.resumer = sources.flags.replay, _resumer(sources, store)
        self._replayer = self.resumer or (Replayer(replay, read_recording(replay)) if replay else None)

        # Servers, and the sandboxes that they run in
        self._reaper = Reaper()
        sandbox_home = self.resumer.home if self.resumer else store.home
        placements = store.placements if store.is_shared and not self.resumer else None
        self.sandboxes = SandboxFactory(sandbox_home, self._reaper, placements)
        self.workspaces = Workspaces(self.sandboxes)
        self.previews = PreviewLinks(store.previews, WorkspacePorts(self.workspaces))
        self.workspaces.removal_listeners.append(self.previews.revoke_all)
        self.checkpoints = Checkpoints(self.workspaces, CheckpointStores(self.sandboxes, store.database), store.audit)
        self.forks = Forks(self.workspaces, self.checkpoints, PackageCopier(self.workspaces, sandbox_home.path))
        self.catalog = Catalog()
        self.credentials = AgentCredentials(store)
        self._logs = store.home.folder("logs", sources.identity)
        self._definitions_cache = DefinitionsCache(store.home)
        self.servers = ServerManager(
            self._make_server, use_cache=options.use_cached_lists, eager=options.discover_at_start
        )
        self.dry_runner = DryRunner(store, self._reaper, self.workspaces)
        self.agent_servers = AgentServers(
            store, self.servers, self.dry_runner, self._logs, on_change=self._update_servers
        )
        self._resources = ResourceRouter()
        self._pager = Pager()

        # Records, and the search that their scores feed
        self.recorder = Recorder(store, sources)
        self.masker = self.recorder.masker
        store.audit.mask = self.masker.masked
        self.masker.by_agent = self.credentials.recent
        self.run_labels = RunLabels(store, self.recorder)
        self.run_metadata = RunMetadata(store.history, self.recorder)
        self._truncated_results = TruncatedResults(self.recorder, store.history)
        learning = SearchLearning(store.searches, self.recorder, self.servers)
        self.tool_search = ToolSearch(
            self.catalog, self.servers, self.recorder.scores, learning, store.home.folder("cache"), options.on_indexing
        )

        # Who may call what
        self.keys = KeyChecker(store)
        self.policies = Policies()
        self.approval_queue = ApprovalQueue(store.approvals, self.masker)

        # Episodes. The parts that start and end them are built later, in episodes_on_demand.py.
        self.open_episodes: dict[str, Episode] = {}  # by their workspaces
        self.episode_memories = EpisodeMemories(store)

        # The path of a call
        self._record_middleware = RecordMiddleware(self.recorder)
        self.running_calls = self._record_middleware.running_calls
        self.circuit_breaker = CircuitBreakerMiddleware()
        self._hint_middleware = HintMiddleware(self.recorder.scores)
        self._checkpoint_middleware = CheckpointMiddleware(self.checkpoints, self.masker)
        if self._replayer:
            self.pipeline = Pipeline(self.servers, self.recorder, self.run_labels, self._replayer.reject)
            self.pipeline.use([], self._replayer.answer)
        else:
            self.pipeline = Pipeline(self.servers, self.recorder, self.run_labels, self.recorder.add)
        self._steps = self._middleware(is_traced)
        self._sender = Sender(self.masker, self._send_hooks())
        if self.resumer:
            self.resumer.connect(self.pipeline, self.workspaces, self.checkpoints, self.background)
            self.pipeline.use([self.resumer, ValidateMiddleware(), self._checkpoint_middleware], self._sender.send)
        view_for = partial(CallerView, self.catalog, self.policies)
        self.task_runner = TaskRunner(store.mcp_tasks, self.pipeline, view_for, sources.identity)
        self._task_methods = TaskMethods(store.mcp_tasks, self.task_runner)
        self.workspaces.removal_listeners.append(self.task_runner.delete_all)

        self.status = StatusReport(
            self.catalog, self.servers, self.policies, self.circuit_breaker, self.recorder, store.agents
        )

    def _middleware(self, is_traced: bool) -> list[Middleware]:
        """The steps that a call may pass through, outermost first."""
        shared_limits = self.store.rate_limits if self.store.is_shared else None
        middleware: list[Middleware] = [
            self._record_middleware,
            RateLimitMiddleware(shared_limits, self.options.replica, self.background),
            TruncateMiddleware(self._truncated_results, self.masker, RESULT_READER),
            self._hint_middleware,
            ValidateMiddleware(),
            HookMiddleware(self.servers, HOOKS_SERVER),
            RulesMiddleware(),
            ApprovalMiddleware(self.approval_queue),
            FallbackMiddleware(self.pipeline, self.catalog, self.recorder.scores),
            CredentialsMiddleware(),
            FairQueueMiddleware(),
            RedactMiddleware(),
            self.circuit_breaker,
            self._checkpoint_middleware,
            RetryMiddleware(self.servers),
        ]
        return [TracingMiddleware(), *middleware] if is_traced else middleware

    def _arrange_pipeline(self, manifest: Manifest, servers: Collection[ServerEntry]) -> None:
        """A step that the manifest has no use for is left out, so that it costs nothing."""
        agents = manifest.settings.agents.values()
        is_used: dict[type, bool] = {
            RateLimitMiddleware: any(each.calls_per_minute or each.max_concurrent_calls for each in agents),
            TruncateMiddleware: any(each.settings.max_result_chars for each in servers),
            CheckpointMiddleware: any(each.in_workspace for each in servers),
            HookMiddleware: manifest.hooks is not None,
            RulesMiddleware: any(each.rules for each in agents),
            CredentialsMiddleware: any(each.is_per_agent for each in servers),
            RedactMiddleware: any(each.settings.redact for each in servers),
        }
        self.pipeline.use([each for each in self._steps if is_used.get(type(each), True)], self._sender.send)

    def _send_hooks(self) -> dict[str, SendHook]:
        code_mode = CodeModeBridge(self.pipeline, self.workspaces, self.store.agents, self.running_calls)
        return {
            "code": partial(before_code_call, code_mode),
            "search": partial(before_search_call, self.sandboxes),
            "memory": self.episode_memories.before_call,
        }

    def _make_server(self, entry: ServerEntry) -> Server:
        log = ServerLog(log_path(self._logs, entry.name), entry.redact)
        if self._replayer and not entry.settings.builtin_name:
            return self._replayer.make_server(entry, log)
        if entry.settings.builtin_name == "human":
            return HumanServer(entry, log, self.approval_queue)
        if entry.settings.builtin_name == "workspace":
            return WorkspaceServer(entry, log, self.checkpoints, self.previews)
        if entry.settings.builtin_name == "registry":
            additions = AdditionTools(
                self.agent_servers,
                self.servers,
                self.sandboxes,
                self.approval_queue,
                self.store.approvals,
                self.recorder,
            )
            return RegistryServer(
                entry, log, self.pipeline, self.tool_search, self._truncated_results, additions, self._resources
            )
        parts = (self.workspaces, log, self._definitions_cache, self.catalog)
        if entry.is_per_agent:
            use_cache = self.options.use_cached_lists
            return PerAgentServer(entry, self._make_connector, *parts, self.credentials, use_cached_lists=use_cache)
        return SupervisedServer(self._make_connector(entry, log), *parts)

    def _make_connector(self, entry: ServerEntry, log: ServerLog) -> Connector[Any]:
        return create_connector(entry, self.store, self._reaper, self.workspaces, log)

    def gateway_for(
        self, identity: Identity, route: str | None = None, trace_headers: Mapping[str, str] = {}
    ) -> ScopedGateway:
        """The gateway as this caller sees it, on /mcp or on /mcp/<route>."""
        if self.open_episodes and (episode := self.open_episodes.get(identity.owner)):
            episode.note_use()
            identity = episode.identity
        elif self.resumer:
            identity = self.resumer.place(identity)
        view = CallerView(self.catalog, self.policies, identity, route, trace_headers)
        return ScopedGateway(
            view, self.pipeline, self.catalog, self.servers, self._resources, self._task_methods, self._pager
        )

    def servers_with_credential(self, agent: str) -> list[AgentServer]:
        """The servers that the agent may use, and that take its own credential."""
        policy = self.policies.of(agent)
        return [
            each for each in self.servers.serving(agent) if isinstance(each, AgentServer) and policy.may_reach(each)
        ]

    def update_sources(self) -> None:
        """Switch to a manifest file that did not exist when the gateway started."""
        sources = self.sources.current()
        if sources != self.sources:
            self.sources = sources
            for listener in self.source_listeners:
                listener(sources)

    def read_manifest(self) -> Manifest:
        """This blocks. Whatever is wrong is in the manifest's `problems`."""
        home = self.store.home.path
        if self._replayer:
            return self._replayer.manifest(home)
        manifest = load(
            self.sources, SERVER_SCHEMA, home, self.store.secrets.get, lenient=self.options.allow_missing_variables
        )
        try:
            manifest.locked = manifest.read_lock(self.sources.lock_path) | manifest.shipped_definitions()
        except ManifestError as error:
            manifest.problems += error.problems
        return manifest

    def apply(self, manifest: Manifest) -> list[str]:
        """Bring every part in line with the manifest, at start and on each reload. Returns what changed, in words."""
        self.manifest = manifest
        manifest.trust.save((MANIFEST_NAME, LOCK_NAME))  # before any agent can write
        self.keys.configure(manifest.settings.jwt, manifest.settings.sign_in)
        self.approval_queue.configure(manifest.settings.approvals, keeps_arguments=manifest.settings.records.payloads)
        self.credentials.public_url = manifest.settings.sign_in.url if manifest.settings.sign_in else None
        registry = manifest.registry or RegistryOptions()
        self._hint_middleware.is_enabled = registry.use_scores
        keeps_queries = manifest.settings.records.payloads and not self._replayer
        self.tool_search.configure(use_scores=registry.use_scores, model=registry.model, keeps_queries=keeps_queries)
        self.status.configure(manifest, self._unpinned_servers())
        self.workspaces.configure(manifest, code_warm_up(manifest) if self.options.keep_spare_sandboxes else None)
        self.previews.configure(manifest.sandbox.previews)
        self._checkpoint_middleware.configure(keeps_arguments=manifest.settings.records.payloads)
        self.agent_servers.configure(manifest)
        if not self._replayer:
            self.recorder.configure(self.sources, manifest)
        return self._update_servers()

    def _unpinned_servers(self) -> list[str]:
        lock_path = self.sources.lock_path
        if self._replayer or not (lock_path and lock_path.exists()):
            return []
        third_party = [
            each for each in self.manifest.servers.values() if not (each.is_first_party or each.settings.disabled)
        ]
        return [each.name for each in third_party if each.name not in self.manifest.locked]

    def _update_servers(self) -> list[str]:
        """Serve the manifest's servers, and those that agents have added."""
        manifest = self.manifest
        shared_before = self._shared_additions()
        added, added_definitions = self.agent_servers.entries()
        if added:
            self.recorder.add_secrets(secret for entry in added.values() for secret in entry.redact.secrets)
        entries = dict(manifest.servers)
        if not self._replayer:
            entries |= implied_registry(manifest)
        if manifest.hooks:
            entries[HOOKS_SERVER] = manifest.hooks
        for name, entry in added.items():
            entries.setdefault(name, entry)
        if not self._replayer:
            self._arrange_pipeline(manifest, entries.values())
        changes = self.servers.apply(entries, added_definitions | manifest.locked)

        policies_changed = manifest.settings.agents != self.policies.written
        authors = frozenset(each.agent for each in self.agent_servers.served.values())
        self.policies.configure(manifest.settings.agents, authors)
        self.catalog.rebuild(self.servers.by_name.values(), manifest.settings.max_name_length)
        if policies_changed or shared_before != self._shared_additions():
            self.catalog.announce_all()
        if policies_changed:
            changes.append("the agents' policies changed")
        return changes

    def _shared_additions(self) -> set[str]:
        return {each.name for each in self.agent_servers.served.values() if each.is_shared}

    def end_waiting_calls(self) -> None:
        """End the calls that wait for a person. Those that are tasks are left for the next gateway."""
        self.task_runner.is_closing = True
        self.approval_queue.close()

    async def stop_servers(self) -> None:
        """Stop the servers, except those in remote workspaces, which outlive the gateway."""
        await self.task_runner.interrupt()
        self.sandboxes.detach_all()
        await self.servers.close()

    async def close(self) -> None:
        # The stack runs these from the last to the first, and runs them all even if one fails.
        async with AsyncExitStack() as stack:
            if self.resumer:
                stack.push_async_callback(asyncio.to_thread, self.resumer.close)
            stack.push_async_callback(self.recorder.close)
            stack.push_async_callback(asyncio.to_thread, self._reaper.close)
            stack.push_async_callback(self.checkpoints.close)
            stack.push_async_callback(self.workspaces.close)
            stack.push_async_callback(self.task_runner.close)
            stack.push_async_callback(self.stop_servers)
            stack.push_async_callback(self.tool_search.close)
            stack.push_async_callback(self.agent_servers.close)
            stack.push_async_callback(self.background.close)
            stack.callback(self.end_waiting_calls)


def _resumer(sources: Sources, store: Store) -> "Resumer | None":
    if not (sources.flags.replay and sources.flags.resume_from):
        return None
    from toolscore.app.resume.resumer import Resumer

    return Resumer(sources.flags.replay, sources.flags, store.home)


@asynccontextmanager
async def open_runtime(sources: Sources, store: Store, options: RuntimeOptions) -> AsyncIterator[Runtime]:
    raise_open_file_limit()
    async with tracing() as is_traced:
        runtime = Runtime(sources, store, options, is_traced=is_traced)
        try:
            await runtime.run_labels.resume()
            yield runtime
        finally:
            await runtime.close()
