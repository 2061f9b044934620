-- One provider's gate. A permit is one call: a slot, a request and its tokens.
--
-- A worker reports its lanes (one for each pipeline) and collects their permits. Whoever reports also shares out
-- whatever is free among all waiting lanes of the fleet, so being quick to ask earns nothing.
--
-- KEYS[1]  the state:  lanes      holder:pipeline -> calls flying and waiting, permits not yet collected
--                      pipelines  id -> its own limits and buckets, its turn, its recent demand for slots
--                      models     name -> the pace of its calls, and the pause and ceiling that a 429 set
-- ARGV[1]  the report, as workers/gate.py defines it
-- Returns  for each lane {permits, tokens charged, milliseconds of pause left}; nothing if the state is lost.

local BURST = 0.5           -- seconds' worth that a bucket holds
local PRESENT = 0.25        -- a lane that has been silent for longer is given nothing more
local FORGOTTEN = 600
local PACE_SECONDS = 2
local DEMAND_SECONDS = 3
local CEILING_SECONDS = 60

local report = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

local stored = redis.call('GET', KEYS[1])
if not stored and not report.holdings then return false end
local state = stored and cmsgpack.unpack(stored) or {lanes = {}, pipelines = {}, models = {}, turn = 0, at = now}
local elapsed = math.max(0, now - state.at)
state.at = now

local function entry(list, name, fresh)
    list[name] = list[name] or fresh
    list[name].seen = now
    return list[name]
end

local function pipeline_named(id) return entry(state.pipelines, id, {turn = 0, demand = 0}) end

local function holder_of(told) return report.holder .. (told.is_trial and '+trial' or '') end

local function lane_named(holder, id)
    return entry(state.lanes, holder .. ':' .. id, {pipeline = id, waiting = 0, permits = 0, charged = 0, turn = 0})
end

-- A bucket admits a call while it is not in debt, so a call that is larger than the bucket can still pass.
local function refill(owner, bucket, per_minute)
    if not per_minute then owner[bucket] = nil return end
    owner[bucket] = math.min(per_minute / 60 * BURST, (owner[bucket] or 0) + per_minute / 60 * elapsed)
end

local function is_solvent(owner) return (owner.requests or 0) >= 0 and (owner.tokens or 0) >= 0 end

local function charge(owner, requests, tokens)
    if owner.requests then owner.requests = owner.requests - requests end
    if owner.tokens then owner.tokens = owner.tokens - tokens end
end

------------------------------------------------------------------------------------------------- take the report

-- After an outage, a worker that has yet to report again may still have calls in flight.
for _, held in ipairs(report.holdings or {}) do
    local known = state.lanes[held.holder .. ':' .. held.pipeline]
    if not known or now > known.seen + report.lease_seconds / 2 then
        pipeline_named(held.pipeline)
        local lane = lane_named(held.holder, held.pipeline)
        lane.flying, lane.waiting, lane.permits = held.calls, 0, 0
    end
end

for _, told in ipairs(report.lanes) do
    local lane, pipeline = lane_named(holder_of(told), told.pipeline), pipeline_named(told.pipeline)
    local model = entry(state.models, told.model, {pace = 0, paused_until = 0})
    pipeline.rpm, pipeline.tpm, pipeline.slots = told.rpm, told.tpm, told.slots
    charge(state, 0, told.correction)
    charge(pipeline, 0, told.correction)
    if told.pause then
        -- The calls that were already under way when the first was refused do not lower the ceiling again.
        if now >= model.paused_until then
            -- Soon after a pause the pace is low because of it, and says nothing of what the provider allows.
            local pace = model.rpm and now < model.paused_until + 2 * PACE_SECONDS and model.rpm or model.pace * 60
            model.rpm, model.requests = math.max(60, 0.8 * math.min(model.rpm or pace, pace)), 0
        end
        model.paused_until = math.max(model.paused_until, now + told.pause)
    end
    lane.permits = now < model.paused_until and 0 or math.min(lane.permits, told.waiting)
    lane.model, lane.tokens_each = told.model, told.tokens_each
    lane.flying, lane.waiting = told.flying + lane.permits, told.waiting - lane.permits
end

--------------------------------------------------------------------------------------------------- let time pass

refill(state, 'requests', report.rpm)
refill(state, 'tokens', report.tpm)
for name, model in pairs(state.models) do
    model.pace = model.pace * math.exp(-elapsed / PACE_SECONDS)
    if model.rpm and now > model.paused_until + CEILING_SECONDS then model.rpm = nil end
    if now >= model.paused_until then refill(model, 'requests', model.rpm) end
    if now > math.max(model.seen, model.paused_until) + FORGOTTEN then state.models[name] = nil end
end

local free, candidates, flying, wanted = report.slots, {}, {}, {}
for name, lane in pairs(state.lanes) do
    if now > lane.seen + math.min(report.lease_seconds, FORGOTTEN) then
        state.lanes[name] = nil
    else
        local waiting = now <= lane.seen + PRESENT and lane.waiting or 0
        free = free - lane.flying
        flying[lane.pipeline] = (flying[lane.pipeline] or 0) + lane.flying
        wanted[lane.pipeline] = (wanted[lane.pipeline] or 0) + lane.flying + waiting
        if waiting > 0 then candidates[#candidates + 1] = lane end
    end
end

local rivals = {}
for id, pipeline in pairs(state.pipelines) do
    refill(pipeline, 'requests', pipeline.rpm)
    refill(pipeline, 'tokens', pipeline.tpm)
    -- A pipeline that its own limits hold back has no use for more slots than it has.
    local demand = is_solvent(pipeline) and math.min(wanted[id] or 0, pipeline.slots or math.huge) or flying[id] or 0
    pipeline.demand = math.max(demand, pipeline.demand * math.exp(-elapsed / DEMAND_SECONDS))
    if pipeline.demand >= 0.5 then rivals[id] = pipeline end
    if now > pipeline.seen + FORGOTTEN then state.pipelines[id] = nil end
end

------------------------------------------------------------------------------------------------------- share out

local count = 0
for _ in pairs(rivals) do count = count + 1 end
local share = report.slots / math.max(1, count)

-- Above its share, a pipeline leaves the slots that others have lately wanted: a call that hangs never gives its back.
local function has_a_slot(id, pipeline)
    if flying[id] >= (pipeline.slots or math.huge) then return false end
    if flying[id] < share then return true end
    local owed = 0
    for other, rival in pairs(rivals) do
        if other ~= id then owed = owed + math.max(0, math.min(share, rival.demand) - (flying[other] or 0)) end
    end
    return free > math.floor(owed + 0.5)
end

local function next_in_turn()
    local best, best_pipeline
    for _, lane in ipairs(candidates) do
        local pipeline, model = state.pipelines[lane.pipeline], state.models[lane.model]
        local is_earlier = not best or pipeline.turn < best_pipeline.turn
            or pipeline.turn == best_pipeline.turn and lane.turn < best.turn
        if is_earlier and lane.waiting > 0 and now >= model.paused_until and is_solvent(model)
            and is_solvent(pipeline) and has_a_slot(lane.pipeline, pipeline) then
            best, best_pipeline = lane, pipeline
        end
    end
    return best, best_pipeline
end

while free > 0 and is_solvent(state) do
    local lane, pipeline = next_in_turn()
    if not lane then break end
    local model = state.models[lane.model]
    state.turn = state.turn + 1
    lane.turn, pipeline.turn = state.turn, state.turn
    lane.permits, lane.flying, lane.waiting = lane.permits + 1, lane.flying + 1, lane.waiting - 1
    lane.charged = lane.charged + lane.tokens_each
    flying[lane.pipeline], free = flying[lane.pipeline] + 1, free - 1
    charge(state, 1, lane.tokens_each)
    charge(pipeline, 1, lane.tokens_each)
    charge(model, 1, 0)
    model.pace = model.pace + 1 / PACE_SECONDS
    -- The ceiling rises by a tenth each second at first, and faster the longer no call is refused.
    if model.rpm then model.rpm = model.rpm + 6 * (1 + (now - model.paused_until) / 3) end
end

local replies = {}
for position, told in ipairs(report.lanes) do
    local name = holder_of(told) .. ':' .. told.pipeline
    local lane = state.lanes[name]
    replies[position] = {lane.permits, lane.charged, math.max(0, state.models[told.model].paused_until - now) * 1000}
    lane.permits, lane.charged = 0, 0
    if lane.flying + lane.waiting == 0 then state.lanes[name] = nil end
end
redis.call('SET', KEYS[1], cmsgpack.pack(state), 'EX', 7200)
return replies
