! Steps from Fortran, on a communicator of the program's own. Each rank passes its own rows.
!
!     mpifort train.f90 $(pkg-config --libs weft) -o train
!     mpirun -np 2 ./train ../fashion_mnist/model.onnx

! The part of weft's headers that this program uses. An options type may end at any field.
module weft
    use iso_c_binding
    implicit none

    integer(c_int), parameter :: weft_ranks_communicator = 2
    integer(c_int8_t), parameter :: dl_int = 0, dl_float = 2

    type, bind(c) :: weft_job_options
        integer(c_size_t) :: size = 0
        integer(c_int) :: transport = 0
        type(c_funptr) :: on_note = c_null_funptr
        type(c_ptr) :: context = c_null_ptr
        real(c_double) :: timeout = 0
        integer(c_int) :: ranks = 0, communicator = 0
    end type

    type, bind(c) :: weft_model_options
        integer(c_size_t) :: size
        type(c_ptr) :: path
    end type

    ! A name and a DLTensor, which is on the CPU and contiguous.
    type, bind(c) :: weft_named_tensor
        type(c_ptr) :: name, data
        integer(c_int) :: device_type = 1, device_id = 0, ndim
        integer(c_int8_t) :: code, bits = 32
        integer(c_int16_t) :: lanes = 1
        type(c_ptr) :: shape, strides = c_null_ptr
        integer(c_int64_t) :: byte_offset = 0
    end type

    type, bind(c) :: weft_tensors
        type(c_ptr) :: items
        integer(c_int) :: count
    end type

    interface
        type(c_ptr) function weft_job_open(options, job) bind(c)
            import
            type(weft_job_options), intent(in) :: options
            type(c_ptr), intent(out) :: job
        end function
        subroutine weft_job_close(job) bind(c)
            import
            type(c_ptr), value :: job
        end subroutine
        type(c_ptr) function weft_model_open(job, options, example, model) bind(c)
            import
            type(c_ptr), value :: job
            type(weft_model_options), intent(in) :: options
            type(weft_tensors), value :: example
            type(c_ptr), intent(out) :: model
        end function
        type(c_ptr) function weft_model_step(model, batch, loss) bind(c)
            import
            type(c_ptr), value :: model
            type(weft_tensors), value :: batch
            real(c_double), intent(out) :: loss
        end function
        subroutine weft_model_close(model) bind(c)
            import
            type(c_ptr), value :: model
        end subroutine
        type(c_ptr) function weft_status_message(status) bind(c)
            import
            type(c_ptr), value :: status
        end function
        subroutine puts(text) bind(c)
            import
            type(c_ptr), value :: text
        end subroutine
    end interface

contains

    subroutine check(status)
        type(c_ptr), intent(in) :: status
        if (.not. c_associated(status)) return
        call puts(weft_status_message(status))
        error stop
    end subroutine
end module

program train
    use weft
    implicit none
    include 'mpif.h'

    character(len=4096, kind=c_char), target :: path
    character(len=6, kind=c_char), target :: image_name = 'image'//c_null_char
    character(len=6, kind=c_char), target :: label_name = 'label'//c_null_char
    real(c_float), allocatable, target :: image(:, :, :, :)
    integer(c_int), allocatable, target :: label(:)
    integer(c_int64_t), target :: sizes(4)
    type(weft_named_tensor), target :: tensors(2)
    type(weft_job_options) :: job_options
    type(weft_model_options) :: options
    type(weft_tensors) :: batch
    type(c_ptr) :: job, model
    real(c_double) :: loss
    integer :: error, rank, rows, step

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    job_options%size = c_sizeof(job_options)
    job_options%ranks = weft_ranks_communicator
    job_options%communicator = MPI_COMM_WORLD
    call check(weft_job_open(job_options, job))

    ! Fortran's axes are weft's in reverse, so the samples are the last.
    rows = 4 + rank
    allocate (image(28, 28, 1, rows), label(rows))
    call random_number(image)
    label = [(mod(step, 10), step=1, rows)]
    sizes = [rows, 1, 28, 28]
    tensors(1) = weft_named_tensor(name=c_loc(image_name), data=c_loc(image), ndim=4, &
                                   code=dl_float, shape=c_loc(sizes))
    tensors(2) = weft_named_tensor(name=c_loc(label_name), data=c_loc(label), ndim=1, &
                                   code=dl_int, shape=c_loc(sizes))
    batch = weft_tensors(c_loc(tensors), 2)

    call get_command_argument(1, path)
    path = trim(path)//c_null_char
    options = weft_model_options(c_sizeof(options), c_loc(path))
    call check(weft_model_open(job, options, batch, model))
    do step = 1, 30
        call check(weft_model_step(model, batch, loss))
        if (rank == 0 .and. mod(step, 10) == 0) print '(a, i0, a, f6.4)', 'step ', step, ': loss ', loss
    end do

    call weft_model_close(model)
    call weft_job_close(job)
    call MPI_Finalize(error)
end program
