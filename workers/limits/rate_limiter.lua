-- The fleet-wide rate limiter of one provider. A permit allows one call: it covers a slot, a request and its tokens.
--
-- A worker reports a demand for each of its pipelines, and collects their permits. Each run of the script shares the
-- free capacity round-robin among all waiting requesters of the fleet, so a worker gains nothing by reporting often.
-- A requester is one pipeline in one worker.
--
-- KEYS[1]  the state. It outlives an upgrade, so its field names must not change.
--            requesters holder:pipeline -> a requester: its calls in flight and waiting, and the permits
--                       that it has not collected yet
--            pipelines  id -> its own limits and buckets, its last turn, its recent demand for slots, and the
--                       seconds in which its calls have waited for a limit
--            models     name -> its recent calls per second (`pace`), the pause and the rate that a 429 imposed,
--                       and a bucket of `time` for the limits that the provider's responses state
-- ARGV[1]  the report: `_Report` in rate_limiter.py, as JSON
-- Returns  {permits, tokens charged, milliseconds of pause left, microseconds charged, milliseconds that the pipeline has
--          been limited} for each demand. If the state is lost and the report has no `holdings`, it returns nothing, and
--          the worker reports again with them.

local BURST = 0.5           -- a bucket holds this many seconds' worth of its rate
local PRESENT = 0.25        -- a requester that has been silent for more seconds gets no more permits
local FORGOTTEN = 600       -- seconds after which an unused entry is deleted
local PACE_SECONDS = 2
local DEMAND_SECONDS = 3
local CEILING_SECONDS = 60

local report = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

local stored = redis.call('GET', KEYS[1])
if not stored and not report.holdings then return false end
local state = stored and cmsgpack.unpack(stored) or {requesters = {}, pipelines = {}, models = {}, turn = 0, at = now}
local elapsed = math.max(0, now - state.at)
state.at = now

local function entry(list, name, fresh)
    list[name] = list[name] or fresh
    list[name].seen = now
    return list[name]
end

local function pipeline_named(id) return entry(state.pipelines, id, {turn = 0, demand = 0}) end

local function holder_of(demand) return report.holder .. (demand.is_trial and '+trial' or '') end

local function requester_named(holder, id)
    return entry(state.requesters, holder .. ':' .. id, {pipeline = id, waiting = 0, permits = 0, charged = 0, turn = 0})
end

-- A bucket admits a call while it is not in debt, so a call that is larger than the bucket can still pass.
local function refill(owner, bucket, per_minute)
    if not per_minute then owner[bucket] = nil return end
    owner[bucket] = math.min(per_minute / 60 * BURST, (owner[bucket] or 0) + per_minute / 60 * elapsed)
end

local function has_credit(owner)
    return (owner.requests or 0) >= 0 and (owner.tokens or 0) >= 0 and (owner.time or 0) >= 0
end

local function charge(owner, requests, tokens)
    if owner.requests then owner.requests = owner.requests - requests end
    if owner.tokens then owner.tokens = owner.tokens - tokens end
end

------------------------------------------------------------------------------------------------- take the report

-- After an outage, a worker that has not reported again yet may still have calls in flight.
for _, held in ipairs(report.holdings or {}) do
    local known = state.requesters[held.holder .. ':' .. held.pipeline]
    if not known or now > known.seen + report.lease_seconds / 2 then
        pipeline_named(held.pipeline)
        local requester = requester_named(held.holder, held.pipeline)
        requester.in_flight, requester.waiting, requester.permits = held.calls, 0, 0
    end
end

for _, demand in ipairs(report.demands) do
    local requester = requester_named(holder_of(demand), demand.pipeline)
    local pipeline = pipeline_named(demand.pipeline)
    local model = entry(state.models, demand.model, {pace = 0, paused_until = 0})
    pipeline.rpm, pipeline.tpm, pipeline.slots = demand.rpm, demand.tpm, demand.slots
    charge(state, 0, demand.correction)
    charge(pipeline, 0, demand.correction)
    model.time = (model.time or 0) - (demand.time_correction or 0)
    if demand.pause then
        -- Only the first 429 of a pause lowers the model's rate. Later ones come from calls that were in flight.
        if now >= model.paused_until then
            -- Soon after a pause, that pause keeps the measured pace low, so the pace does not show the limit.
            local pace = model.rpm and now < model.paused_until + 2 * PACE_SECONDS and model.rpm or model.pace * 60
            model.rpm, model.requests = math.max(60, 0.8 * math.min(model.rpm or pace, pace)), 0
        end
        model.paused_until = math.max(model.paused_until, now + demand.pause)
    end
    requester.permits = now < model.paused_until and 0 or math.min(requester.permits, demand.waiting)
    requester.model, requester.tokens_each = demand.model, demand.tokens_each
    requester.time_each = demand.microseconds_each
    requester.in_flight, requester.waiting = demand.in_flight + requester.permits, demand.waiting - requester.permits
end

--------------------------------------------------------------------------------------------------- let time pass

refill(state, 'requests', report.rpm)
refill(state, 'tokens', report.tpm)
for name, model in pairs(state.models) do
    model.pace = model.pace * math.exp(-elapsed / PACE_SECONDS)
    if model.rpm and now > model.paused_until + CEILING_SECONDS then model.rpm = nil end
    refill(model, 'time', 60e6)
    if now >= model.paused_until then refill(model, 'requests', model.rpm) end
    if now > math.max(model.seen, model.paused_until) + FORGOTTEN then state.models[name] = nil end
end

local free, candidates, in_flight, wanted = report.slots, {}, {}, {}
for name, requester in pairs(state.requesters) do
    if now > requester.seen + math.min(report.lease_seconds, FORGOTTEN) then
        state.requesters[name] = nil
    else
        local waiting = now <= requester.seen + PRESENT and requester.waiting or 0
        free = free - requester.in_flight
        in_flight[requester.pipeline] = (in_flight[requester.pipeline] or 0) + requester.in_flight
        wanted[requester.pipeline] = (wanted[requester.pipeline] or 0) + requester.in_flight + waiting
        if waiting > 0 then candidates[#candidates + 1] = requester end
    end
end

local competitors = {}
for id, pipeline in pairs(state.pipelines) do
    refill(pipeline, 'requests', pipeline.rpm)
    refill(pipeline, 'tokens', pipeline.tpm)
    if pipeline.is_limited then pipeline.limited = (pipeline.limited or 0) + math.min(elapsed, PRESENT) end
    pipeline.is_limited = nil
    -- A pipeline that is held back by its own limits cannot use more slots than it already has.
    local usable = has_credit(pipeline) and math.min(wanted[id] or 0, pipeline.slots or math.huge)
        or in_flight[id] or 0
    pipeline.demand = math.max(usable, pipeline.demand * math.exp(-elapsed / DEMAND_SECONDS))
    if pipeline.demand >= 0.5 then competitors[id] = pipeline end
    -- Every exchange reads and writes the whole state, so an entry that tells nothing is not kept.
    local tells_nothing = not (competitors[id] or wanted[id] or pipeline.rpm or pipeline.tpm)
    if tells_nothing or now > pipeline.seen + FORGOTTEN then state.pipelines[id] = nil end
end

------------------------------------------------------------------------------------------------------- share out

local count = 0
for _ in pairs(competitors) do count = count + 1 end
local share = report.slots / math.max(1, count)

-- Most pipelines are without calls while they take turns (turns.py). Together they are owed at most half of the slots.
local calling, owed_to_idle = {}, 0
for id, competitor in pairs(competitors) do
    if (wanted[id] or 0) > 0 then
        calling[id] = competitor
    else
        owed_to_idle = math.min(report.slots / 2, owed_to_idle + math.min(share, competitor.demand))
    end
end

-- A pipeline that is above its share leaves free the slots that other pipelines have wanted lately. Otherwise it could
-- fill every slot with calls that hang.
local function has_a_slot(id, pipeline)
    if in_flight[id] >= (pipeline.slots or math.huge) then return false end
    if in_flight[id] < share then return true end
    local owed = owed_to_idle
    for other, competitor in pairs(calling) do
        if other ~= id then
            owed = owed + math.max(0, math.min(share, competitor.demand) - (in_flight[other] or 0))
        end
    end
    return free > math.floor(owed + 0.5)
end

local function next_in_turn()
    local best, best_pipeline
    for _, requester in ipairs(candidates) do
        local pipeline, model = state.pipelines[requester.pipeline], state.models[requester.model]
        local is_earlier = not best or pipeline.turn < best_pipeline.turn
            or pipeline.turn == best_pipeline.turn and requester.turn < best.turn
        if is_earlier and requester.waiting > 0 and now >= model.paused_until and has_credit(model)
            and has_credit(pipeline) and has_a_slot(requester.pipeline, pipeline) then
            best, best_pipeline = requester, pipeline
        end
    end
    return best, best_pipeline
end

while free > 0 and has_credit(state) do
    local requester, pipeline = next_in_turn()
    if not requester then break end
    local model = state.models[requester.model]
    state.turn = state.turn + 1
    requester.turn, pipeline.turn = state.turn, state.turn
    requester.permits, requester.in_flight = requester.permits + 1, requester.in_flight + 1
    requester.waiting = requester.waiting - 1
    requester.charged = requester.charged + requester.tokens_each
    in_flight[requester.pipeline], free = in_flight[requester.pipeline] + 1, free - 1
    charge(state, 1, requester.tokens_each)
    charge(pipeline, 1, requester.tokens_each)
    charge(model, 1, 0)
    model.time = model.time - (requester.time_each or 0)
    requester.time_charged = (requester.time_charged or 0) + (requester.time_each or 0)
    model.pace = model.pace + 1 / PACE_SECONDS
    -- The rate that a 429 imposed rises by a tenth each second at first, and faster the longer no call is refused.
    if model.rpm then model.rpm = model.rpm + 6 * (1 + (now - model.paused_until) / 3) end
end

for _, requester in ipairs(candidates) do
    if requester.waiting > 0 then state.pipelines[requester.pipeline].is_limited = true end
end

local replies = {}
for position, demand in ipairs(report.demands) do
    local name = holder_of(demand) .. ':' .. demand.pipeline
    local requester = state.requesters[name]
    local pause_ms = math.max(0, state.models[demand.model].paused_until - now) * 1000
    local limited_ms = (state.pipelines[demand.pipeline].limited or 0) * 1000
    replies[position] = {requester.permits, requester.charged, pause_ms, requester.time_charged or 0, limited_ms}
    requester.permits, requester.charged, requester.time_charged = 0, 0, 0
    if requester.in_flight + requester.waiting == 0 then state.requesters[name] = nil end
end
redis.call('SET', KEYS[1], cmsgpack.pack(state), 'EX', 7200)
return replies
